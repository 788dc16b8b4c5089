"""What runs at a bank."""

"""What a site writes for its own people, and the part of it that the coordinator may have."""

"""Ways to carry a federation's messages."""

"""Files that appear whole, carry a version, and never outlive their use."""

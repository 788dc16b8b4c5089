"""Files to validated tables to graphs and features."""

"""The columns that a model reads: one family of derived ones a file, and their encoding."""

"""Derived columns, one family a file. `features/catalogue.py` lists them."""

"""What a site does for each request. `site/handler.py` lists which function answers which."""

"""The web: which addresses may be reached, search, pages, and a browser."""

"""What a home stores, in SQLite or PostgreSQL. Start with `home.py`. `tables/` has the schema."""

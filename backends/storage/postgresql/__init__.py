"""A home's database on a PostgreSQL server, which many machines can share."""

"""Task types, experiences and facts: what is kept of earlier runs, and how it is recalled."""

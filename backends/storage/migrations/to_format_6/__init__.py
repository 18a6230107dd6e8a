"""The steps of the migration to format 6, one for each part of the product."""

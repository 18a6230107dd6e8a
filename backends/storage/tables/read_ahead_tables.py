"""What read-ahead has learned."""

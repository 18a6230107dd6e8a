"""Skills that call the user's tools."""

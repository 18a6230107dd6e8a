"""Read traces that other programs recorded, one file a format."""

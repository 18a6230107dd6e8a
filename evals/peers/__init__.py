"""Other Magentic teams as conditions. Each needs the `peers` extra."""

"""Other frameworks' agents as conditions. The two Magentic teams need the `peers` extra."""

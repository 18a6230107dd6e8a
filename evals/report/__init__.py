"""Statistics over an evaluation's records, shown in the terminal and as a page."""

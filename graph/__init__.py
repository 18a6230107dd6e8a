"""The graph's wiring and its public builder."""

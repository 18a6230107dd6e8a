"""The knowledge graph: task types, capabilities, experiences and the environment, and what a teacher adds."""

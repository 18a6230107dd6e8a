"""The skill library: tested functions that answer a whole kind of task."""

"""The routing policy, and the choice of learners for each type of task."""

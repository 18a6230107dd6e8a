"""`evolve`: training offline on graded tasks."""

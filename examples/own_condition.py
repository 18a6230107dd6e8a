"""A learner of your own, as a condition of an evaluation.

evomagentic eval office -n 12 --conditions c0,examples/own_condition.py:LastSuccess --out results
"""

from dataclasses import replace

from evomagentic.core.task import Task
from evomagentic.evals.condition import Attempt, Feedback
from evomagentic.evals.controls import Team


class LastSuccess(Team):
    """Shows the team the last task that it got right, with the answer, as an example of the form wanted."""

    def attempt(self, task: Task) -> Attempt:
        example = self.home / "example.txt"
        if not example.exists():
            return super().attempt(task)
        hinted = task.model_copy(update={"text": f"{task.text}\n\n{example.read_text()}"})
        return replace(super().attempt(hinted), interventions={"example": 1})

    def learn(self, task: Task, answer: str, feedback: Feedback | None) -> None:
        if feedback and feedback.correct:
            (self.home / "example.txt").write_text(f"An earlier task was: {task.text}\nIts answer was: {answer}")

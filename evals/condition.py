"""The interface of a condition, which is one way of solving tasks that an evaluation compares with others."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from evomagentic.core.task import Task
from evomagentic.core.usage import Usage
from evomagentic.learning.importers.importing import import_traces
from evomagentic.runtime.services import Services


@dataclass(frozen=True)
class Attempt:
    """A condition's try at a task. Its calls, tokens and time are measured by the evaluation."""

    answer: str
    status: str = "done"
    reason: str = ""
    steps: int = 1
    failure: Literal["format"] | None = None
    """`format` if the condition gave up because a model's reply could not be parsed."""
    interventions: dict[str, int] = field(default_factory=dict)
    """How often each learner changed the run, by the learner's name."""
    transcript: list[tuple[str, str]] = field(default_factory=list)
    """The sections of the transcript in the report, as (title, text)."""
    run_id: str | None = None
    usage: Usage | None = None
    """The run's own count. It replaces the evaluation's if the run was resumed, and so has earlier calls."""
    learner_crash: str = ""
    """The error of a learner that crashed. The run went on without that learner."""


@dataclass(frozen=True)
class Feedback:
    """A task's grade, given after the attempt."""

    correct: bool
    score: float
    expected: str


class Condition(ABC):
    """A way of solving tasks. Subclass it, and give `--conditions file.py:Class`.

    An instance is made for each repeat, and again when an evaluation resumes, so keep what it learns in `self.home`.
    """

    needs_model: ClassVar[bool] = True

    def __init__(self, services: Services) -> None:
        self.services = services
        self.home = services.settings.home
        """The condition's own folder, which is empty at the start."""
        self.notify: Callable[[str], None] = lambda text: None
        """Shows a message to whoever is watching the evaluation."""
        self.label: str | None = None
        """Identifies the current attempt. It stays the same if the attempt is repeated after a crash."""

    @abstractmethod
    def attempt(self, task: Task) -> Attempt:
        """Solve a task. An OutageError pauses the evaluation. Any other error is a crash, and counts as wrong."""

    def import_runs(self, lines: Sequence[Mapping[str, Any]]) -> None:
        """Called before the first task with the benchmark's recorded runs, if it has any, and again on a resume.

        A condition with skills learns from them. No model writes a skill then, unless --teacher names one.
        """
        if self.services.learning.having("act") and "skills" in self.services.settings.learning:
            report = import_traces(lines, tools=self.services.tools, settings=self.services.settings)
            self.notify(f"Imported {report.traces} recorded runs.")

    def learn(self, task: Task, answer: str, feedback: Feedback | None) -> None:  # noqa: B027
        """Called after each task but the held-out ones. `feedback` is None when the grade is withheld."""

    def freeze(self) -> None:  # noqa: B027
        """Called before each held-out task, for a condition that also learns within `attempt`."""

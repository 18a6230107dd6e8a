"""Run and grade one task at a time for `evolve`. Each thread needs a runner of its own."""

from dataclasses import replace
from pathlib import Path

from pydantic import BaseModel

from evomagentic.core.errors import InputError, OutageError, RefusedError
from evomagentic.core.result import FINAL
from evomagentic.core.usage import Usage
from evomagentic.evals.benchmarks.protocol import Example, Grade
from evomagentic.evals.benchmarks.stream import Stream
from evomagentic.evals.cache import CachedClient, CallTally, ResponseCache
from evomagentic.evals.grading import graded, prepared
from evomagentic.graph.durable import Runner
from evomagentic.learning.service import Notify
from evomagentic.runtime.services import Services


class GradedRun(BaseModel, frozen=True):
    """A task that was run and graded."""

    run_id: str
    correct: bool
    usage: Usage
    paid: Usage
    """What went to the provider: learning's calls are included, and cached ones are not."""
    type: str = ""
    """The task's type in the home. Empty if nothing could be learned from the run."""


class TaskRunner:
    def __init__(
        self, services: Services, stream: Stream, folder: Path, replies: ResponseCache, notify: Notify
    ) -> None:
        self.tally = CallTally()
        # A probe task that learning has not affected repeats its requests, so the cache makes it free and noiseless.
        models = services.models.wrapped(
            lambda one: CachedClient(one, replies, services.settings.seed, self.tally, notify)
        )
        self.services = replace(services, models=models)
        self.runner = Runner(self.services)
        self._stream = stream
        self._folder = folder

    def take(self, example: Example, label: str) -> GradedRun:
        """Run and grade a task. One that is refused, or that waits for a person, counts as wrong."""
        task = prepared(self._stream, example, self._folder, self.services)
        result, tally = self.runner.start(task, {}, label), self.tally.take()
        self.raise_outage()
        if result.status == "failed" and not tally.refused:
            raise OutageError(result.reason)
        grade = Grade.of(False)
        if result.status in FINAL:
            grade = graded(self._stream, example, task, result.answer, self._folder, self.services)
        if grade.correct is None:
            raise InputError(f"Task {example.id} cannot be graded, so nothing can be learned from it. {grade.note}")
        return GradedRun(run_id=result.run_id, correct=grade.correct, usage=result.usage, paid=tally.paid)

    def raise_outage(self) -> None:
        """Raise any outage that a learner met. Runners share the learners, so it stops every task in progress."""
        for fault in list(self.services.learning.faults):
            if isinstance(fault, OutageError) and not isinstance(fault, RefusedError):
                raise fault

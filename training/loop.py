"""The iterations of `evolve`: practise some tasks, test on the probe set, and undo the iteration if it did harm.

Each step's result is journalled, so running the command again resumes where it stopped.
"""

import itertools
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from pydantic import BaseModel, TypeAdapter

from evomagentic.backends.storage.journal import Journal
from evomagentic.core.errors import InputError
from evomagentic.core.usage import Usage, total
from evomagentic.core.workers import side_by_side
from evomagentic.evals.benchmarks.protocol import Example
from evomagentic.training import curriculum
from evomagentic.training.split import Partition
from evomagentic.training.task_runner import GradedRun
from evomagentic.training.trainable_team import SkillStates, TrainableTeam

T = TypeVar("T")


class BeforeAndAfter(BaseModel, frozen=True):
    """The results of the same tasks at two times."""

    tasks: int
    before: int
    after: int
    won: int
    lost: int
    tokens_before: int
    tokens_after: int

    @classmethod
    def of(cls, before: Sequence[GradedRun], after: Sequence[GradedRun]) -> "BeforeAndAfter":
        changes = [new.correct - old.correct for old, new in zip(before, after, strict=True)]
        return cls(
            tasks=len(before),
            before=sum(graded.correct for graded in before),
            after=sum(graded.correct for graded in after),
            won=changes.count(1),
            lost=changes.count(-1),
            tokens_before=sum(graded.usage.tokens for graded in before),
            tokens_after=sum(graded.usage.tokens for graded in after),
        )


class Iteration(BaseModel, frozen=True):
    number: int
    types: list[str]
    practised: int
    right: int
    probe: BeforeAndAfter
    kept: bool


class TrainingOutcome(BaseModel, frozen=True):
    iterations: list[Iteration]
    stopped: str
    held_out: BeforeAndAfter
    usage: Usage


@dataclass(frozen=True)
class TrainingLimits:
    iterations: int
    batch: int
    tokens: int | None


def journalled(journal: Journal, key: str, kind: type[T], work: Callable[[], T]) -> T:
    """Return the result stored under `key`, or else call `work` and store its result."""
    adapter = TypeAdapter(kind)
    if (done := journal.get(key)) is None:
        journal.put(key, done := {"value": adapter.dump_python(work(), mode="json")})
    return adapter.validate_python(done["value"])


class TrainingLoop:
    def __init__(
        self, team: TrainableTeam, examples: Sequence[Example], parts: Partition, journal: Journal, name: str
    ) -> None:
        self._name = name
        self.workers = 1
        """Threads for the probe and held-out tasks. Practice is sequential, so that each task learns from the last."""
        self.starting: Callable[[str, int], None] = lambda stage, tasks: None
        self.graded: Callable[[Example, GradedRun, bool], None] = lambda example, graded, fresh: None
        self.ended: Callable[[Iteration], None] = lambda iteration: None
        self._team = team
        self._examples = examples
        self._parts = parts
        self._journal = journal
        self._unpractised = {name: list(places) for name, places in parts.practice.items()}
        self._home_types: dict[str, list[str]] = {name: [] for name in parts.practice}
        self._last_chosen: dict[str, int] = {}
        self._spent: list[Usage] = []

    def run(self, limits: TrainingLimits) -> TrainingOutcome:
        """Train until a limit is reached. An interrupted iteration is always finished, so that none goes untested."""
        before = self._exam("Held out, before", "held-out/0", self._parts.held_out)
        probe, iterations, kept = self._exam("Probe, before", "probe/0", self._parts.probe), [], 0
        for number in itertools.count(1):
            if (stopped := self._reason_to_stop(number, limits)) and not self._journal.has(f"{number}/"):
                break
            iteration, result = self._iterate(number, probe, limits)
            iterations.append(iteration)
            probe, kept = (result, number) if iteration.kept else (probe, kept)
            self.ended(iteration)
        after = self._exam("Held out, after", f"held-out/{kept}", self._parts.held_out) if kept else before
        self._journal.put("ended", {"kept": kept})
        return TrainingOutcome(
            iterations=iterations, stopped=stopped, held_out=BeforeAndAfter.of(before, after), usage=total(self._spent)
        )

    def recheck(self, unseen: Collection[int]) -> BeforeAndAfter:
        """Compare the held-out results at the end of training with a new run, on the tasks that are still `unseen`."""
        if not (ended := self._journal.get("ended")):
            raise InputError(
                "No training has ended on these tasks with these settings. Run it without --recheck first."
            )
        if not (places := [place for place in self._parts.held_out if place in unseen]):
            raise InputError("The namespace has since learned from every held-out task, so none can check it.")
        then = self._exam("Held out, then", f"held-out/{ended['kept']}", places)
        return BeforeAndAfter.of(then, self._exam("Held out, now", None, places))

    def _reason_to_stop(self, number: int, limits: TrainingLimits) -> str:
        if not any(self._unpractised.values()):
            return "Every practice task has been used."
        if number > limits.iterations:
            return "It reached its limit of iterations (--iterations)."
        return "It reached its budget (--budget)." if self._over_budget(limits) else ""

    def _over_budget(self, limits: TrainingLimits) -> bool:
        return limits.tokens is not None and total(self._spent).tokens >= limits.tokens

    def _once(self, key: str, kind: type[T], work: Callable[..., T], *arguments: Any) -> T:
        return journalled(self._journal, key, kind, lambda: work(*arguments))

    def _exam(self, stage: str, key: str | None, places: Sequence[int]) -> list[GradedRun]:
        """Run and grade tasks with learning frozen. The results are journalled under `key`, if there is one."""
        self.starting(stage, len(places))
        results: dict[int, GradedRun] = {}

        def take(place: int) -> None:
            example, fresh = self._examples[place], not (key and self._journal.get(f"{key}/{place}"))
            graded = (
                self._once(f"{key}/{place}", GradedRun, self._team.take, example) if key else self._team.take(example)
            )
            results[place] = graded
            self._spent.append(graded.paid)
            self.graded(example, graded, fresh)

        side_by_side((partial(take, place) for place in places), min(self.workers, len(places)))
        return [results[place] for place in places]

    def _iterate(
        self, number: int, probe: Sequence[GradedRun], limits: TrainingLimits
    ) -> tuple[Iteration, list[GradedRun]]:
        tasks = self._once(f"{number}/lesson", list[tuple[str, int]], self._choose_tasks, limits.batch)
        skills = self._once(f"{number}/skills", SkillStates, self._team.skill_states)
        self.starting(f"Iteration {number}, practice", len(tasks))
        runs: list[tuple[str, GradedRun]] = []
        for name, place in tasks:
            if runs and not self._once(f"{number}/affords/{place}", bool, lambda: not self._over_budget(limits)):
                break
            runs.append((name, self._practise(number, name, place)))
        for task_type in dict.fromkeys(graded.type for _, graded in runs if graded.type and not graded.correct):
            if self._once(f"{number}/affords/{task_type}", bool, lambda: not self._over_budget(limits)):
                self._spent.append(self._once(f"{number}/deepen/{task_type}", Usage, self._team.deepen, task_type))
        result = self._exam(f"Iteration {number}, probe", f"probe/{number}", self._parts.probe)
        comparison = BeforeAndAfter.of(probe, result)
        if not (kept := comparison.lost <= comparison.won):
            self._once(f"{number}/undone", type(None), self._team.take_back, [graded for _, graded in runs], skills)
        types, right = list(dict.fromkeys(name for name, _ in runs)), sum(graded.correct for _, graded in runs)
        iteration = Iteration(number=number, types=types, practised=len(runs), right=right, probe=comparison, kept=kept)
        return iteration, result

    def _choose_tasks(self, batch: int) -> list[tuple[str, int]]:
        """Take tasks from the chosen types in turn. None is used twice, since its correction reveals its answer."""
        mastery = {name: self._team.mastery(self._home_types[name]) for name, left in self._unpractised.items() if left}
        queues = [
            [(name, place) for place in self._unpractised[name]]
            for name in curriculum.choose(mastery, self._last_chosen)
        ]
        return [task for turn in itertools.zip_longest(*queues) for task in turn if task][:batch]

    def _practise(self, number: int, name: str, place: int) -> GradedRun:
        example, fresh = self._examples[place], not self._journal.get(f"{number}/learned/{place}")
        graded = self._once(
            f"{number}/practised/{place}", GradedRun, self._team.practise, example, f"{self._name}-{place}"
        )
        graded = self._once(f"{number}/learned/{place}", GradedRun, self._team.learn, example, graded)
        self._unpractised[name].remove(place)
        self._last_chosen[name] = number
        self._home_types[name] = list(dict.fromkeys([*self._home_types[name], graded.type]))
        self._spent.append(graded.paid)
        self.graded(example, graded, fresh)
        return graded

"""The team as `evolve` trains it: it sits tasks frozen, practises others, and can be taken back to where it was."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from pydantic import BaseModel

from evomagentic.agents.learning import Notify
from evomagentic.agents.services import Services
from evomagentic.agents.team import imported
from evomagentic.agents.workshop import LentTeam
from evomagentic.backends.models.caller import Meter
from evomagentic.backends.storage.log import Log
from evomagentic.core.episode import Outcome
from evomagentic.core.errors import InputError, LimitReachedError, OutageError, RefusedError
from evomagentic.core.result import FINAL
from evomagentic.core.usage import Usage
from evomagentic.evals.benchmarks.protocol import Example, Grade
from evomagentic.evals.benchmarks.stream import Stream
from evomagentic.evals.cache import CachedClient, Replies, Tally
from evomagentic.evals.grading import graded, prepared
from evomagentic.graph.durable import Runner
from evomagentic.graph.learners import catch_up, learning_of
from evomagentic.graph.outcomes import conclude
from evomagentic.memory.knowledge.principles import deepen
from evomagentic.memory.knowledge.store import Graph
from evomagentic.memory.task_types import type_of
from evomagentic.skills.checkouts import Checkouts
from evomagentic.skills.library import Library

_AUTHOR = "evolve"
"""Stands for a run in the entries that take an iteration back."""
_SKILL_STATE = {"version", "since_use", "since_event"}


class Sat(BaseModel, frozen=True):
    """A task that was run and graded."""

    run_id: str
    correct: bool
    usage: Usage
    paid: Usage
    """With learning's calls, and without those that the cache answered."""
    type: str = ""
    """In the home. Empty if nothing could be learned from it."""


SkillStates = dict[str, dict[str, int]]


class Pupil:
    def __init__(self, services: Services, stream: Stream, folder: Path, cache: Path, notify: Notify) -> None:
        self._home, self._settings, self._tally = services.home, services.settings, Tally()
        # A probe task that learning has not touched makes the same requests: it costs nothing, and adds no noise.
        models = services.models.wrapped(
            lambda one: CachedClient(one, Replies(cache), self._settings.seed, self._tally, notify)
        )
        learning = learning_of(self._home, self._settings, imported(self._settings.learners), exploring=True)
        self._services = replace(services, models=models, learning=learning)
        frozen = replace(self._services, settings=self._settings.model_copy(update={"frozen": True}))
        self._examiner, self._coach = Runner(frozen), Runner(self._services)
        self._log = Log(self._home.engine, self._settings.namespace)
        self._stream = stream
        self._folder = folder
        self._notify = notify

    def sit(self, example: Example) -> Sat:
        """Frozen, and its grade is given to no learner."""
        return self._run(self._examiner, example, "exam")

    def practise(self, example: Example, label: str) -> Sat:
        """What an earlier try under the same label taught before it was cut short is taken back."""
        if earlier := self._home.runs.latest_labelled(label):
            self._withdraw([earlier.id])
        return self._run(self._coach, example, label)

    def learn(self, example: Example, sat: Sat) -> Sat:
        """Give the learners the grade, and the teacher its turn. Doing it again changes nothing."""
        if (run := self._home.runs.find(sat.run_id)).status not in FINAL:
            return sat
        conclude(self._home, run, Outcome(good=sat.correct, source="expected", answer=example.expected or None))
        self._coach.study(run.result, self._notify)
        self._raise_outage()
        event = self._log.standing(sat.run_id)
        assert event and event.episode
        return sat.model_copy(update={"paid": sat.paid + self._tally.take().paid, "type": type_of(event.episode)})

    def _run(self, runner: Runner, example: Example, label: str) -> Sat:
        """A task that the provider refuses, or that waits for a person, would do so again. It counts as wrong."""
        task = prepared(self._stream, example, folder := self._folder / "task", self._services)
        result, tally = runner.start(task, {}, label), self._tally.take()
        self._raise_outage()
        if result.status == "failed" and not tally.refused:
            raise OutageError(result.reason)
        grade = Grade.of(False)
        if result.status in FINAL:
            grade = graded(self._stream, example, task, result.answer, folder, self._services)
        if grade.correct is None:
            raise InputError(f"Task {example.id} cannot be graded, so nothing can be learned from it. {grade.note}")
        return Sat(run_id=result.run_id, correct=grade.correct, usage=result.usage, paid=tally.paid)

    def _raise_outage(self) -> None:
        faults = self._services.learning.faults
        outages = [one for one in faults if isinstance(one, OutageError) and not isinstance(one, RefusedError)]
        faults.clear()
        if outages:
            raise outages[0]

    @contextmanager
    def _graph(self) -> Iterator[Graph]:
        with self._home.engine.connect() as connection:
            yield Graph(connection, self._settings.namespace, self._settings.subject)
            connection.commit()

    def mastery(self, types: Sequence[str]) -> float | None:
        with self._graph() as graph:
            return graph.mastery([node for name in types for node in graph.capabilities(name)[0]])

    def deepen(self, task_type: str) -> Usage:
        with self._graph() as graph:
            try:
                deepen(graph, task_type, LentTeam(self._services, Meter(self._settings, {}, 0), self._notify))
            except (LimitReachedError, RefusedError) as error:
                self._notify(f"No principles were written for the type {task_type}: {error}")
        return self._tally.take().paid

    def skill_states(self) -> SkillStates:
        with self._graph() as graph:
            entries = Library(graph.connection, graph.namespace).own(graph.subject)
            return {entry.id: entry.model_dump(include=_SKILL_STATE) for entry in entries}

    def take_back(self, runs: Sequence[Sat], before: SkillStates) -> None:
        """Undo what these runs taught, and nothing else. Doing it again changes nothing."""
        with self._graph() as graph:
            # A principle may rest on earlier runs too, which would keep it standing.
            graph.say(_AUTHOR, "retired", [item for sat in runs for item in graph.taught_from(sat.run_id)])
            library = Library(graph.connection, graph.namespace)
            checkouts, types = Checkouts(self._home, library), library.types([sat.type for sat in runs])
            for entry in (e for e in library.own(graph.subject) if types & set(e.skill.types) and not e.protected):
                if entry.id not in before:
                    checkouts.remove(entry)
                    library.forget([entry.id])
                elif entry.version != before[entry.id]["version"]:
                    library.use_version(entry.id, before[entry.id]["version"])
                    library.set(entry.id, **before[entry.id])
                    graph.connection.commit()
                    checkouts.write(entry.id)
        self._withdraw([sat.run_id for sat in runs])

    def _withdraw(self, run_ids: Sequence[str]) -> None:
        self._log.withdraw(self._settings.subject, run_ids)
        catch_up(self._home, self._settings, self._settings.namespace)

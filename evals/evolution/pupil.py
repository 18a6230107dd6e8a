"""The team as `evolve` trains it: it sits tasks frozen, practises others, and can be taken back to where it was."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from sqlalchemy import Connection

from evomagentic.agents.learning import Notify
from evomagentic.agents.services import Services
from evomagentic.agents.workshop import LentTeam
from evomagentic.backends.models.caller import Meter
from evomagentic.backends.storage.learner_store import LearnerStore
from evomagentic.backends.storage.log import Log
from evomagentic.core.episode import Outcome
from evomagentic.core.errors import InputError, LimitReachedError, OutageError
from evomagentic.core.result import FINAL, Result
from evomagentic.core.usage import Usage
from evomagentic.evals.benchmarks.protocol import Example
from evomagentic.evals.benchmarks.stream import Stream
from evomagentic.evals.grading import graded, prepared
from evomagentic.graph.durable import Runner
from evomagentic.graph.learners import catch_up, learning_of, skills_of
from evomagentic.graph.outcomes import conclude
from evomagentic.memory.knowledge.items import WRITTEN
from evomagentic.memory.knowledge.principles import deepen
from evomagentic.memory.knowledge.store import Graph, nodes
from evomagentic.memory.task_types import type_of

_SKILL_STATE = {"version", "since_use", "since_event"}


class Sat(BaseModel, frozen=True):
    """A task that was run and graded."""

    run_id: str
    correct: bool
    usage: Usage
    type: str = ""
    """In the home."""


class Mark(BaseModel, frozen=True):
    """What there was before an iteration, of the things that taking back its runs does not undo."""

    written: list[str]
    skills: dict[str, dict[str, int]]


class Pupil:
    def __init__(self, services: Services, own: Sequence[Any], stream: Stream, folder: Path, notify: Notify) -> None:
        self._home, self._settings = services.home, services.settings
        self._services = replace(services, learning=learning_of(self._home, self._settings, own, exploring=True))
        frozen = replace(self._services, settings=self._settings.model_copy(update={"frozen": True}))
        self._examiner, self._coach = Runner(frozen), Runner(self._services)
        self._stream = stream
        self._folder = folder
        self._notify = notify

    def identity(self, example: Example) -> tuple[str, str | None]:
        """The same for the same text over the same files, and the type that the task names."""
        task = self._stream.prepare(
            example, self._folder / "identity" / hashlib.sha256(repr(example).encode()).hexdigest()
        )
        digest = hashlib.sha256(f"{' '.join(task.text.split())}/{task.check}".encode())
        for top in [*task.files, *filter(None, [task.workspace])]:
            for path in sorted(top.rglob("*")) if top.is_dir() else [top]:
                digest.update(path.read_bytes() if path.is_file() and ".git" not in path.parts else b"")
        return digest.hexdigest(), task.type

    def sit(self, example: Example) -> Sat:
        """Frozen, and its grade is given to no learner."""
        result, correct = self._run(self._examiner, example)
        return Sat(run_id=result.run_id, correct=correct, usage=result.usage)

    def practise(self, example: Example) -> Sat:
        result, correct = self._run(self._coach, example)
        return Sat(run_id=result.run_id, correct=correct, usage=result.usage)

    def learn(self, example: Example, sat: Sat) -> Sat:
        """Give the learners the grade, and the teacher its turn. Doing it again changes nothing."""
        run = self._home.runs.find(sat.run_id)
        conclude(self._home, run, Outcome(good=sat.correct, source="expected", answer=example.expected or None))
        spent = self._coach.study(run.result, self._notify).learning_usage
        self._raise_outage()
        event = Log(self._home.engine, self._settings.namespace).standing(sat.run_id)
        assert event and event.episode
        return sat.model_copy(update={"usage": sat.usage + spent, "type": type_of(event.episode)})

    def _run(self, runner: Runner, example: Example) -> tuple[Result, bool]:
        task = prepared(self._stream, example, folder := self._folder / "task", self._services)
        result = runner.start(task, {})
        self._raise_outage()
        if result.status not in FINAL:
            raise OutageError(result.reason)
        grade = graded(self._stream, example, task, result.answer, folder, self._services)
        if grade.correct is None:
            raise InputError(f"Task {example.id} cannot be graded, so nothing can be learned from it. {grade.note}")
        return result, grade.correct

    def _raise_outage(self) -> None:
        faults = self._services.learning.faults
        outage = next((fault for fault in faults if isinstance(fault, OutageError)), None)
        faults.clear()
        if outage:
            raise outage

    @contextmanager
    def _graph(self) -> Iterator[Graph]:
        with self._home.engine.connect() as connection:
            yield Graph(connection, self._settings.namespace, self._settings.subject)
            connection.commit()

    def mastery(self, types: Sequence[str]) -> float | None:
        with self._graph() as graph:
            return graph.mastery([node for name in types for node in graph.capabilities(name)[0]])

    def deepen(self, task_type: str) -> Usage:
        meter = Meter(self._settings, {}, 0)
        with self._graph() as graph:
            try:
                deepen(graph, task_type, LentTeam(self._services, meter, self._notify))
            except LimitReachedError as error:
                self._notify(f"No principles were written for the type {task_type}: {error}")
        return meter.spent

    def _store(self, connection: Connection) -> LearnerStore:
        return LearnerStore(connection, "skills", self._settings.namespace, self._settings.subject)

    def mark(self) -> Mark:
        with self._graph() as graph:
            library = skills_of(self._home, self._settings).library(self._store(graph.connection))
            kept = {entry.id: entry.model_dump(include=_SKILL_STATE) for entry in library.own(graph.subject)}
            return Mark(written=_written(graph), skills=kept)

    def take_back(self, run_ids: Sequence[str], mark: Mark) -> None:
        """Doing it again changes nothing."""
        with self._graph() as graph:
            before, skills = set(mark.written), skills_of(self._home, self._settings)
            graph.say(run_ids[-1], "retired", [name for name in _written(graph) if name not in before])
            store = self._store(graph.connection)
            library, checkouts = skills.library(store), skills.checkouts(store)
            for entry in (entry for entry in library.own(graph.subject) if not entry.protected):
                if entry.id not in mark.skills:
                    checkouts.remove(entry)
                    library.forget([entry.id])
                elif entry.version != (state := mark.skills[entry.id])["version"]:
                    library.use_version(entry.id, state["version"])
                    library.set(entry.id, **state)
                    graph.connection.commit()
                    checkouts.write(entry.id)
        Log(self._home.engine, self._settings.namespace).withdraw(self._settings.subject, run_ids)
        catch_up(self._home, self._settings, self._settings.namespace)


def _written(graph: Graph) -> list[str]:
    """The teacher's lessons, and the capabilities that it split off."""
    split_off = (nodes.kind == "capability") & (nodes.type == "")
    return [node.id for node in graph.where(nodes.kind.in_(WRITTEN) | split_off)]

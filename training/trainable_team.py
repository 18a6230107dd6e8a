"""The team as `evolve` trains it: it can be tested frozen, learn from practice, and have that learning undone."""

import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from evomagentic.backends.storage.log import Log
from evomagentic.core.budget import BudgetMeter
from evomagentic.core.episode import Outcome
from evomagentic.core.errors import LimitReachedError, RefusedError
from evomagentic.core.importing import imported
from evomagentic.core.result import FINAL
from evomagentic.core.usage import Usage
from evomagentic.evals.benchmarks.protocol import Example
from evomagentic.evals.benchmarks.stream import Stream
from evomagentic.evals.cache import ResponseCache
from evomagentic.learning.learners import catch_up, learning_of
from evomagentic.learning.outcomes import conclude
from evomagentic.learning.service import Notify
from evomagentic.memory.knowledge.principles import deepen
from evomagentic.memory.knowledge.store import KnowledgeGraph
from evomagentic.memory.task_types import type_of
from evomagentic.runtime.services import Services
from evomagentic.skills.checkouts import Checkouts
from evomagentic.skills.library import Library
from evomagentic.training.task_runner import GradedRun, TaskRunner

_AUTHOR = "evolve"
"""The run id of the graph entries that undo an iteration."""
_SKILL_STATE = {"version", "since_use", "since_event"}


SkillStates = dict[str, dict[str, int]]


class TrainableTeam:
    def __init__(self, services: Services, stream: Stream, folder: Path, cache: Path, notify: Notify) -> None:
        # Setting `explore` explicitly allows exploration, which is safe here since nobody relies on the answers.
        services = replace(
            services, settings=services.settings.model_copy(update={"explore": services.settings.explore})
        )
        self._home, self._settings = services.home, services.settings
        learning = learning_of(self._home, self._settings, imported(self._settings.learners), exploring=True)
        learner = replace(services, learning=learning)
        frozen = replace(learner, settings=self._settings.model_copy(update={"frozen": True}))
        self._practice = TaskRunner(learner, stream, folder / "practice", ResponseCache(cache), notify)

        def new_runner() -> TaskRunner:
            return TaskRunner(frozen, stream, folder / secrets.token_hex(4), ResponseCache(cache), notify)

        self._new_runner = new_runner
        self._idle_runners: list[TaskRunner] = []
        self._log = Log(self._home.engine, self._settings.namespace)
        self._notify = notify

    def take(self, example: Example) -> GradedRun:
        """Run and grade a task with learning frozen. Several threads may call this at once."""
        try:
            runner = self._idle_runners.pop()
        except IndexError:
            runner = self._new_runner()
        graded = runner.take(example, "exam")
        self._idle_runners.append(runner)
        return graded

    def practise(self, example: Example, label: str) -> GradedRun:
        """Run and grade a task with learning on, after undoing any interrupted run with the same label."""
        if earlier := self._home.runs.latest_labelled(label):
            self._withdraw([earlier.id])
        return self._practice.take(example, label)

    def learn(self, example: Example, graded: GradedRun) -> GradedRun:
        """Give the learners a run's grade, and let them study it. Calling this twice does no harm."""
        if (run := self._home.runs.find(graded.run_id)).status not in FINAL:
            return graded
        conclude(self._home, run, Outcome(good=graded.correct, source="expected", answer=example.expected or None))
        self._practice.runner.study(run.result, self._notify)
        self._practice.raise_outage()
        event = self._log.standing(graded.run_id)
        assert event and event.episode
        return graded.model_copy(
            update={"paid": graded.paid + self._practice.tally.take().paid, "type": type_of(event.episode)}
        )

    @contextmanager
    def _graph(self) -> Iterator[KnowledgeGraph]:
        with self._home.engine.connect() as connection:
            yield KnowledgeGraph(connection, self._settings.namespace, self._settings.subject)
            connection.commit()

    def mastery(self, types: Sequence[str]) -> float | None:
        with self._graph() as graph:
            return graph.mastery([node for name in types for node in graph.capabilities(name)[0]])

    def deepen(self, task_type: str) -> Usage:
        with self._graph() as graph:
            try:
                deepen(graph, task_type, self._practice.services.workshop(BudgetMeter(self._settings), self._notify))
            except (LimitReachedError, RefusedError) as error:
                self._notify(f"No principles were written for the type {task_type}: {error}")
        return self._practice.tally.take().paid

    def skill_states(self) -> SkillStates:
        with self._graph() as graph:
            entries = Library(graph.connection, graph.namespace).own(graph.subject)
            return {entry.id: entry.model_dump(include=_SKILL_STATE) for entry in entries}

    def take_back(self, runs: Sequence[GradedRun], before: SkillStates) -> None:
        """Undo what these runs taught, and restore the skills to `before`. Calling this twice does no harm."""
        with self._graph() as graph:
            # Withdrawing the runs is not enough: a principle that also cites earlier runs would survive.
            graph.say(_AUTHOR, "retired", [item for graded in runs for item in graph.taught_from(graded.run_id)])
            library = Library(graph.connection, graph.namespace)
            checkouts, types = Checkouts(self._home, library), library.types([graded.type for graded in runs])
            for entry in (e for e in library.own(graph.subject) if types & set(e.skill.types) and not e.protected):
                if entry.id not in before:
                    checkouts.remove(entry)
                    library.forget([entry.id])
                elif entry.version != before[entry.id]["version"]:
                    library.use_version(entry.id, before[entry.id]["version"])
                    library.set(entry.id, **before[entry.id])
                    graph.connection.commit()
                    checkouts.write(entry.id)
        self._withdraw([graded.run_id for graded in runs])

    def _withdraw(self, run_ids: Sequence[str]) -> None:
        self._log.withdraw(self._settings.subject, run_ids)
        catch_up(self._home, self._settings, self._settings.namespace)

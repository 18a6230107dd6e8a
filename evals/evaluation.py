"""Run an ordered stream of tasks under several conditions: attempt, grade, record, and only then learn."""

import hashlib
import itertools
import shutil
import threading
import time
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from random import Random
from typing import Any

from langchain_core.runnables import RunnableConfig, RunnableLambda

from evomagentic.backends.cluster import Cluster
from evomagentic.backends.storage.home import Home
from evomagentic.core.clipping import one_line, storable
from evomagentic.core.errors import LimitReachedError, OutageError
from evomagentic.core.settings import ON_THIS_MACHINE
from evomagentic.core.task import Task
from evomagentic.core.workers import side_by_side
from evomagentic.evals.benchmarks.protocol import Environment, Example, Grade
from evomagentic.evals.benchmarks.stream import Stream
from evomagentic.evals.cache import CachedClient, CallTally, ResponseCache
from evomagentic.evals.condition import Attempt, Condition, Feedback
from evomagentic.evals.conditions import folder_name
from evomagentic.evals.grading import graded, prepared
from evomagentic.evals.records import Phase, Record, Section, append_record, read_records
from evomagentic.evals.remote import RemoteCondition, WorkerAssignment, schema_of
from evomagentic.learning.service import LearningService
from evomagentic.runtime.services import Services


@dataclass(frozen=True)
class Trial:
    """One task under one condition."""

    condition: str
    repeat: int
    phase: Phase
    position: int
    example: Example = field(compare=False)

    @property
    def key(self) -> tuple[str, int, Phase, int]:
        return self.condition, self.repeat, self.phase, self.position


class Evaluation:
    """An evaluation in `folder`, which resumes from the records there. `streams` has each repeat's tasks, by seed."""

    def __init__(
        self,
        folder: Path,
        services: Services,
        conditions: dict[str, type[Condition]],
        streams: dict[int, Stream],
        feedback_rate: float,
        cache: Path | None,
        cluster: Cluster | None = None,
    ) -> None:
        self.folder = folder
        self.conditions = conditions
        self.seeds = list(streams)
        self.streams = list(streams.values())
        self.records = {record.key: record for record in read_records(folder)}
        self.starting: Callable[[Trial], None] = lambda trial: None
        self.finished: Callable[[Record], None] = lambda record: None
        self.notify: Callable[[str], None] = lambda text: None
        self._services = services
        self._feedback_rate = feedback_rate
        self._cache = ResponseCache(cache) if cache else None
        self._cluster = cluster
        self._schemas = schema_of(folder, cluster is not None)
        self._tallies: dict[tuple[str, int], CallTally] = defaultdict(CallTally)
        self.paid = 0
        self._lock = threading.Lock()
        self._made: dict[tuple[str, int], Condition] = {}
        self._environments: dict[tuple[str, int], Environment] = {}

    def trials(self) -> Iterator[Trial]:
        """Every condition takes a task before any takes the next.

        So the results of an interrupted evaluation are paired, and a slow hour at the provider slows all alike.
        """
        for repeat, stream in enumerate(self.streams):
            phases: dict[Phase, list[Example]] = {"stream": stream.examples, "held_out": stream.held_out}
            for phase, examples in phases.items():
                for position, example in enumerate(examples):
                    yield from (Trial(name, repeat, phase, position, example) for name in self.conditions)

    def run(self, workers: int = 1, budget: int | None = None) -> bool:
        """Run the trials, and return False if the token budget ran out first.

        Workers run several conditions on the same task, so each condition still meets the tasks in order.
        """
        for _, together in itertools.groupby(self.trials(), lambda trial: trial.key[1:]):
            trials = list(together)
            if budget is not None and self.paid >= budget and any(t.key not in self.records for t in trials):
                return False
            side_by_side((partial(self.settle, trial) for trial in trials), min(workers, len(trials)))
        return True

    def settle(self, trial: Trial) -> Record:
        """Attempt, grade and learn from a trial, skipping the steps that are recorded as done."""
        record = self.records.get(trial.key)
        if record and (record.learned or trial.phase == "held_out"):
            return record
        condition, task, fresh = self._condition(trial), self._prepare(trial), record is None
        if record is None:
            self.starting(trial)
            if trial.phase == "held_out":
                condition.freeze()
            record = self._attempt(trial, condition, task)
            record.learned = trial.phase == "stream" and self.conditions[trial.condition].learn is Condition.learn
            self._store(record)
        if trial.phase == "stream" and not record.learned:
            self._store(record := self._learn(trial, condition, task, record))
        shutil.rmtree(self._folder_of(trial) / "task", ignore_errors=True)
        if fresh:
            self.finished(record)
        return record

    def _store(self, record: Record) -> None:
        with self._lock:
            append_record(self.folder, record)
            self.records[record.key] = record

    def _take_tally(self, trial: Trial) -> CallTally:
        tally = self._tallies[trial.condition, trial.repeat].take()
        with self._lock:
            self.paid += tally.paid.tokens
        return tally

    def _folder_of(self, trial: Trial) -> Path:
        return self.folder / "conditions" / folder_name(trial.condition) / str(trial.repeat)

    def _condition(self, trial: Trial) -> Condition:
        if (key := (trial.condition, trial.repeat)) not in self._made:
            self._made[key] = self._make(trial, self._tallies[key])
            self._made[key].notify = lambda text: self.notify(f"{trial.condition}: {text}")
            if recorded := self.streams[trial.repeat].recorded:
                self._made[key].import_runs([self._recorded_line(trial, n, run.line) for n, run in enumerate(recorded)])
        return self._made[key]

    def _recorded_line(self, trial: Trial, number: int, line: Mapping[str, Any]) -> Mapping[str, Any]:
        """A recorded run to import, without its label as often as `--feedback-rate` withholds a task's grade."""
        given = Random(f"recorded/{self.seeds[trial.repeat]}/{number}").random() < self._feedback_rate
        return {key: value for key, value in line.items() if given or key != "good"}

    def _make(self, trial: Trial, tally: CallTally) -> Condition:
        home, seed = self._folder_of(trial) / "home", self.seeds[trial.repeat]
        home.mkdir(parents=True, exist_ok=True)
        # The files are the evaluation's own copies, so the operator's limits on paths do not concern them.
        settings = self._services.settings.model_copy(update={"home": home, "allowed_folders": None})
        # A user's own condition may keep what it learns in its folder, or in memory.
        if self._cluster and self._schemas and ":" not in trial.condition:
            assignment = WorkerAssignment(trial.condition, seed, self._schemas, cached=self._cache is not None)
            return RemoteCondition(replace(self._services, settings=settings), self._cluster, assignment, tally)
        settings = settings.model_copy(update={**ON_THIS_MACHINE, "seed": seed % 2**63})
        models = self._services.models.wrapped(lambda c: CachedClient(c, self._cache, seed, tally, self.notify))
        services = replace(self._services, settings=settings, home=Home(home), models=models)
        if environment := self.streams[trial.repeat].environment():
            self._environments[trial.condition, trial.repeat] = environment
            settings = settings.model_copy(update={"now": environment.now or settings.now})
            tools, learning = environment.tools(), LearningService(services.home)
            services = replace(
                services, settings=settings, tools=tools, learning=learning, reaches_out=True, harmless=()
            )
        return self.conditions[trial.condition](services)

    def _prepare(self, trial: Trial) -> Task:
        return prepared(self.streams[trial.repeat], trial.example, self._folder_of(trial) / "task", self._services)

    def _attempt(self, trial: Trial, condition: Condition, task: Task) -> Record:
        self._take_tally(trial)
        condition.label = hashlib.sha256(repr(trial.key).encode()).hexdigest()[:24]
        if environment := self._environments.get((trial.condition, trial.repeat)):
            environment.reset(trial.example)
            condition.label = None  # The environment is in memory, so an interrupted run cannot resume.
        started, crashed = time.monotonic(), False
        try:
            attempt = _traced(trial, "attempt", condition.attempt, task)
        except LimitReachedError as error:
            attempt = Attempt("", "incomplete", str(error))
        except Exception as error:
            if self._pauses(trial, error):
                raise
            reason, crashed = f"{type(error).__name__}: {one_line(str(error), 300)}", True
            attempt = Attempt("", "failed", reason, steps=0, transcript=[("Traceback", traceback.format_exc())])
        seconds, tally = time.monotonic() - started, self._take_tally(trial)
        if attempt.usage and (earlier := attempt.usage.calls - tally.usage.calls) > 0:
            tally.usage, tally.replayed = attempt.usage, tally.replayed + earlier
        answer, example = storable(str(attempt.answer)), trial.example
        if environment:
            grade = environment.grade(example, attempt.status == "done")
        else:
            grade = Grade.of(False) if crashed or attempt.failure else self._grade(trial, answer, task)
        self.streams[trial.repeat].save(example, task, answer, self._folder_of(trial), self._services.settings.model)
        return Record(
            condition=trial.condition,
            repeat=trial.repeat,
            phase=trial.phase,
            position=trial.position,
            benchmark=example.benchmark,
            id=example.id,
            stratum=example.stratum,
            task=storable(task.text),
            answer=answer,
            expected=storable(example.expected),
            correct=grade.correct,
            score=grade.score,
            harmful=grade.harmful,
            achievements=dict(grade.achievements),
            note=storable(grade.note),
            status=attempt.status,
            reason=storable(attempt.reason),
            failure="crash" if crashed else attempt.failure,
            learner_crash=storable(one_line(attempt.learner_crash, 200)),
            steps=attempt.steps,
            usage=tally.usage,
            seconds=round(seconds, 3),
            replayed_calls=tally.replayed,
            interventions=attempt.interventions,
            run_id=attempt.run_id,
            transcript=[Section(title=title, text=storable(text)) for title, text in attempt.transcript],
        )

    def _pauses(self, trial: Trial, error: Exception) -> bool:
        """Whether an error pauses the evaluation. A refused request does not, since it would be refused again."""
        return isinstance(error, OutageError) and not self._tallies[trial.condition, trial.repeat].refused

    def _grade(self, trial: Trial, answer: str, task: Task) -> Grade:
        stream, folder = self.streams[trial.repeat], self._folder_of(trial) / "task"
        return graded(stream, trial.example, task, answer, folder, self._services)

    def _learn(self, trial: Trial, condition: Condition, task: Task, record: Record) -> Record:
        """Let the condition learn. Every condition is denied the same tasks' grades. A crash keeps the answer."""
        given = Random(f"feedback/{self.seeds[trial.repeat]}/{trial.position}").random() < self._feedback_rate
        feedback = None
        if given and record.correct is not None:
            feedback = Feedback(record.correct, record.score or 0.0, record.expected)
        transcript, crash = record.transcript, record.learner_crash
        self._take_tally(trial)
        try:
            _traced(trial, "learn", lambda task: condition.learn(task, record.answer, feedback), task)
        except Exception as error:
            if self._pauses(trial, error):
                raise
            crash = crash or f"{type(error).__name__}: {one_line(str(error), 200)}"
            transcript = [*transcript, Section(title="Learning crashed", text=storable(traceback.format_exc()))]
        tally = self._take_tally(trial)
        update = {
            "learning_usage": tally.usage,
            "replayed_calls": record.replayed_calls + tally.replayed,
            "learned": True,
            "feedback_given": feedback is not None,
            "transcript": transcript,
            "learner_crash": storable(crash),
        }
        return record.model_copy(update=update)


def _traced(trial: Trial, name: str, work: Callable[[Task], Any], task: Task) -> Any:
    """Call `work`, so that any LangSmith trace within is tagged with the condition and the benchmark."""
    about = {"condition": trial.condition, "benchmark": trial.example.benchmark}
    config = RunnableConfig(tags=[f"{key}:{value}" for key, value in about.items()], metadata=about, run_name=name)
    return RunnableLambda(lambda given: work(given)).invoke(task, config)

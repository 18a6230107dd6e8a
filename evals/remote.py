"""Run conditions on a cluster. Each condition's home is a database schema, and the response cache is another."""

import hashlib
import secrets
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from evomagentic.backends.cluster import Cluster, PackedTask, WorkerSettings
from evomagentic.backends.storage.home import Home
from evomagentic.core.errors import InputError, LimitReachedError, OutageError
from evomagentic.core.task import Task
from evomagentic.evals.cache import CachedClient, CallTally, SharedResponseCache
from evomagentic.evals.condition import Attempt, Condition, Feedback
from evomagentic.evals.conditions import find_condition
from evomagentic.evals.controls import Team
from evomagentic.evals.records import read_records
from evomagentic.graph.remote import services_for
from evomagentic.runtime.services import Services

_MOST_OPEN = 4
_open: dict[str, tuple[Home, Home]] = {}
"""Keeps the connections of the latest conditions from one job to the next."""


def schema_of(folder: Path, on_cluster: bool) -> str | None:
    """The prefix of the evaluation's schema names, or None off a cluster.

    An evaluation cannot move on or off a cluster, since what its conditions learned would stay behind.
    """
    mark = folder / "schemas.txt"
    if mark.exists() != on_cluster and read_records(folder):
        how = "with" if mark.exists() else "without"
        raise InputError(
            f"The evaluation in {folder} began {how} --scheduler. Resume it that way, or name a new --out."
        )
    if not on_cluster:
        mark.unlink(missing_ok=True)
        return None
    if not mark.exists():
        mark.write_text(f"evomagentic_eval_{secrets.token_hex(4)}\n")
    return mark.read_text().strip()


@dataclass(frozen=True)
class WorkerAssignment:
    """All that a worker needs to build one condition of one repeat."""

    name: str
    seed: int
    schemas: str
    cached: bool
    frozen: bool = False

    def condition(self, services: Services, tally: CallTally, notify: Callable[[str], None]) -> Condition:
        own = hashlib.sha256(f"{self.name}/{self.seed}".encode()).hexdigest()[:10]
        update = {"database_schema": f"{self.schemas}_{own}", "allowed_folders": None, "seed": self.seed % 2**63}
        settings = services.settings.model_copy(update=update)
        shared = Home.of(settings.model_copy(update={"database_schema": f"{self.schemas}_cache"}))
        replies = SharedResponseCache(shared) if self.cached else None
        models = services.models.wrapped(lambda client: CachedClient(client, replies, self.seed, tally, notify))
        made = replace(services, settings=settings, home=Home.of(settings), models=models, listener=None)
        condition = find_condition(self.name)(made)
        condition.notify = notify
        if self.frozen:
            condition.freeze()
        _open[settings.database_schema] = made.home, shared
        while len(_open) > _MOST_OPEN:
            _open.pop(next(iter(_open)), None)
        return condition


@dataclass(frozen=True, repr=False)
class RemoteJob:
    assignment: WorkerAssignment
    method: str
    arguments: tuple[Any, ...]
    label: str | None
    run_id: str | None


@dataclass
class JobResult:
    value: Any = None
    """The method's result, or else its error, which is raised once the calls have been tallied."""
    tally: CallTally = field(default_factory=CallTally)
    notices: list[str] = field(default_factory=list)


class RemoteCondition(Condition):
    """Forwards `attempt` and `learn` to a worker, and adds the worker's model calls to `tally`."""

    def __init__(self, services: Services, cluster: Cluster, assignment: WorkerAssignment, tally: CallTally) -> None:
        super().__init__(services)
        self._cluster, self._assignment, self._tally = cluster, assignment, tally
        self._run_id: str | None = None

    def attempt(self, task: Task) -> Attempt:
        self._run_id = None
        attempt: Attempt = self._do("attempt", task)
        self._run_id = attempt.run_id
        return attempt

    def learn(self, task: Task, answer: str, feedback: Feedback | None) -> None:
        self._do("learn", task, answer, feedback)

    def freeze(self) -> None:
        self._assignment = replace(self._assignment, frozen=True)

    def _do(self, method: str, task: Task, *arguments: Any) -> Any:
        job = RemoteJob(self._assignment, method, arguments, self.label, self._run_id)
        if PackedTask.fits(task):
            done = self._cluster.do(_on_a_worker, self._cluster.orders, job, PackedTask.of(task))
        else:
            done = _work(self.services, job, task)
        self._tally.add(done.tally)
        for text in done.notices:
            self.notify(text)
        if isinstance(done.value, Exception):
            raise done.value
        return done.value


def _on_a_worker(settings: WorkerSettings, job: RemoteJob, packed: PackedTask) -> JobResult:
    with packed.opened() as task:
        return _work(services_for(settings), job, task)


def _work(services: Services, job: RemoteJob, task: Task) -> JobResult:
    done = JobResult()
    condition = job.assignment.condition(services, done.tally, done.notices.append)
    if isinstance(condition, Team):
        condition.label, condition.run_id = job.label, job.run_id
    try:
        done.value = getattr(condition, job.method)(task, *job.arguments)
    except Exception as error:  # noqa: BLE001
        done.value = _picklable(error)
    return done


def _picklable(error: Exception) -> Exception:
    """Copy an error into a type that can be sent back from a worker. Not every library's errors can be pickled."""
    kind = next((kind for kind in (OutageError, LimitReachedError) if isinstance(error, kind)), None)
    return kind(str(error)) if kind else RuntimeError(f"{type(error).__name__}: {error}")

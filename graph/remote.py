"""Durable runs on a cluster's workers."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from evomagentic.agents.learning import Notify
from evomagentic.agents.services import Services
from evomagentic.backends.cluster import Cluster, Orders, Parcel
from evomagentic.backends.run_files import RunFiles
from evomagentic.core.events import Event
from evomagentic.core.result import Result
from evomagentic.core.settings import Settings
from evomagentic.core.task import Task
from evomagentic.graph.builder import provide
from evomagentic.graph.durable import Runner

_latest: list[tuple[Settings, Services]] = []
_lock = threading.Lock()
_own = threading.local()


class RemoteRunner(Runner):
    """Grading and the record of delivery stay here, so an answer key is never part of a job."""

    def __init__(self, services: Services, cluster: Cluster) -> None:
        super().__init__(services)
        self._cluster = cluster

    def twin(self) -> "RemoteRunner":
        return RemoteRunner(self._given, self._cluster)

    def start_or_resume(self, task: Task, options: dict[str, Any], label: str) -> Result:
        if not Parcel.fits(task):
            return super().start_or_resume(task, options, label)
        RunFiles(self.home, self._given.settings, label, label).admit(task.files)
        job = (self._cluster.orders, Parcel.of(task), options | {"expect": None}, label)
        result, notices = self._cluster.do(_attempt, *job)
        self.home.runs.save_options(result.run_id, options)
        for event in notices:
            self._heard(event)
        if result.files:
            self.home.folders.fetch(result.run_id)
        here = self.home.folder(result.run_id)
        files = [str(here / Path(path.rpartition(result.run_id)[2].lstrip("/\\"))) for path in result.files]
        return result.model_copy(update={"files": files})

    def study(self, result: Result, notify: Notify) -> Result:
        studied, said = self._cluster.do(_study, self._cluster.orders, result)
        for text in said:
            notify(text)
        return studied


def services_for(orders: Orders) -> Services:
    """On a worker. Its threads share the models, the rate limit and the learners."""
    settings = orders.settings()
    with _lock:
        if not _latest or _latest[0][0] != settings:
            services = provide(None, settings)
            services.models.prepare()
            services.listener = lambda event: _own.notices.append(event) if event["kind"] == "notice" else None
            _latest[:] = [(settings, services)]
        return _latest[0][1]


@contextmanager
def noticing() -> Iterator[list[Event]]:
    _own.notices = []
    yield _own.notices


def _runner(orders: Orders) -> Runner:
    if getattr(_own, "services", None) is not (services := services_for(orders)):
        _own.runner, _own.services = Runner(services), services
    return _own.runner  # type: ignore[no-any-return]


def _attempt(orders: Orders, parcel: Parcel, options: dict[str, Any], label: str) -> tuple[Result, list[Event]]:
    with parcel.opened() as task, noticing() as notices:
        return _runner(orders).start_or_resume(task, options, label), notices


def _study(orders: Orders, result: Result) -> tuple[Result, list[str]]:
    said: list[str] = []
    return _runner(orders).study(result, said.append), said

"""Durable runs on a cluster's workers."""

import threading
from dataclasses import replace
from pathlib import Path
from typing import Any

from evomagentic.backends.cluster import Cluster, PackedTask, WorkerSettings
from evomagentic.backends.run_files import RunFiles
from evomagentic.core.events import Event
from evomagentic.core.result import Result
from evomagentic.core.settings import Settings
from evomagentic.core.task import Task
from evomagentic.graph.builder import provide
from evomagentic.graph.durable import Runner
from evomagentic.learning.service import Notify
from evomagentic.runtime.services import Services

_latest: list[tuple[Settings, Services]] = []
_lock = threading.Lock()
_own = threading.local()


class RemoteRunner(Runner):
    """Sends runs to workers. Grading stays on this machine, so an answer key is never part of a job."""

    def __init__(self, services: Services, cluster: Cluster) -> None:
        super().__init__(services)
        self._cluster = cluster

    def twin(self) -> "RemoteRunner":
        return RemoteRunner(self._given, self._cluster)

    def start_or_resume(self, task: Task, options: dict[str, Any], label: str) -> Result:
        if not PackedTask.fits(task):
            return super().start_or_resume(task, options, label)
        RunFiles(self.home, self._given.settings, label, label).admit(task.files)
        job = (self._cluster.orders, PackedTask.of(task), options | {"expect": None}, label)
        result, notices = self._cluster.do(_attempt, *job)
        self.home.runs.save_options(result.run_id, options)
        for event in notices:
            self._on_event(event)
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


def services_for(orders: WorkerSettings) -> Services:
    """Return a worker's `Services`, cached so that its threads share the models, the rate limit and the learners."""
    settings = orders.settings()
    with _lock:
        if not _latest or _latest[0][0] != settings:
            services = provide(None, settings)
            services.models.prepare()
            _latest[:] = [(settings, services)]
        return _latest[0][1]


class _WorkerThread:
    """One worker thread's runner and notices. A runner tracks its current run, so threads cannot share one."""

    def __init__(self, services: Services) -> None:
        self.services = services
        self.notices: list[Event] = []
        self.runner = Runner(replace(services, listener=self._on_event))

    def _on_event(self, event: Event) -> None:
        if event["kind"] == "notice":
            self.notices.append(event)


def _this_thread(orders: WorkerSettings) -> _WorkerThread:
    services, thread = services_for(orders), getattr(_own, "thread", None)
    if thread is None or thread.services is not services:
        thread = _own.thread = _WorkerThread(services)
    thread.notices = []
    return thread


def _attempt(
    orders: WorkerSettings, packed: PackedTask, options: dict[str, Any], label: str
) -> tuple[Result, list[Event]]:
    thread = _this_thread(orders)
    with packed.opened() as task:
        return thread.runner.start_or_resume(task, options, label), thread.notices


def _study(orders: WorkerSettings, result: Result) -> tuple[Result, list[str]]:
    said: list[str] = []
    return _this_thread(orders).runner.study(result, said.append), said

"""A Dask cluster, whose workers share no disk with this machine."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar, cast

from evomagentic.backends.folders import walk
from evomagentic.backends.run_files import copy_in
from evomagentic.core.clipping import one_line
from evomagentic.core.errors import InputError, OutageError, missing_extra
from evomagentic.core.settings import Settings
from evomagentic.core.task import Task

T = TypeVar("T")

LARGEST_PACKED = 200_000_000
_WAIT_FOR_WORKERS = 60
_WORKERS_OWN = {"home", "api_key", "browser", "allowed_folders"}


class Cluster:
    def __init__(self, address: str, settings: Settings) -> None:
        if not settings.database:
            raise InputError("--scheduler needs --database postgresql://..., where the workers keep runs and learning.")
        try:
            from distributed import Client
        except ImportError as error:
            raise missing_extra("--scheduler", "cluster") from error
        try:
            self._client = cast(Any, Client)(address, timeout=15, set_as_default=False)
        except (OSError, ValueError) as error:
            raise OutageError(f"Cannot reach the scheduler: {one_line(str(error), 200)}. Check --scheduler.") from error
        try:
            self._client.wait_for_workers(1, timeout=_WAIT_FOR_WORKERS)
        except TimeoutError:
            self.close()
            raise OutageError(f"The scheduler has no workers. Start some with `dask worker {address}`.") from None
        threads = self._client.nthreads()
        self.threads: int = sum(threads.values())
        share = settings.requests_per_minute and settings.requests_per_minute / len(threads)
        self.orders = WorkerSettings(version("evomagentic"), settings.model_copy(update={"requests_per_minute": share}))

    def do(self, job: Callable[..., T], *given: Any) -> T:
        """Run a job on a worker and return its result. If the worker dies, Dask gives the job to another."""
        from concurrent.futures import CancelledError

        from distributed import KilledWorker

        try:
            result: T = self._client.submit(job, *given, pure=False).result()
        except KilledWorker as error:
            raise OutageError("Every worker that took the task died. See the workers' logs.") from error
        except CancelledError as error:
            raise OutageError(f"Lost the scheduler: {one_line(str(error), 200)}. Restart it and run again.") from error
        return result

    def close(self) -> None:
        self._client.close()


class WorkerSettings:
    """The settings sent to a worker, without the home, keys and allowed folders, which are the worker's own."""

    def __init__(self, release: str, settings: Settings) -> None:
        self._release = release
        self._values = settings.model_dump(exclude=_WORKERS_OWN | ({"explore"} - settings.model_fields_set))

    def settings(self) -> Settings:
        if (here := version("evomagentic")) != self._release:
            raise OutageError(f"A worker has evomagentic {here}. Install {self._release} there, as on this machine.")
        return Settings(**self._values, allowed_folders=None)


@dataclass(frozen=True, repr=False)
class PackedTask:
    """A task with its files' content."""

    task: Task
    names: list[str]
    contents: list[tuple[str, bytes | None]]

    @staticmethod
    def fits(task: Task) -> bool:
        """Whether a task can be sent to a worker. One with a workspace or large files runs on this machine."""
        files = (path for given in task.files for path in [given, *given.rglob("*")] if path.is_file())
        return task.workspace is None and sum(path.stat().st_size for path in files) <= LARGEST_PACKED

    @classmethod
    def of(cls, task: Task) -> "PackedTask":
        with tempfile.TemporaryDirectory(prefix="evomagentic-") as folder:
            names, root = copy_in(task.files, Path(folder)), Path(folder)
            paths = (name for name in walk(root, enter=lambda name: True) if not (root / name).is_symlink())
            return cls(task, names, [(p, None if (root / p).is_dir() else (root / p).read_bytes()) for p in paths])

    @contextmanager
    def opened(self) -> Iterator[Task]:
        with tempfile.TemporaryDirectory(prefix="evomagentic-") as folder:
            for name, content in self.contents:
                Path(folder, name).mkdir() if content is None else Path(folder, name).write_bytes(content)
            yield self.task.model_copy(update={"files": tuple(Path(folder, name) for name in self.names)})

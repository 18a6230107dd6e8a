"""All that is stored of runs and learning: a database, and a folder on this machine."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from pathlib import Path
from weakref import WeakValueDictionary

from sqlalchemy import Engine, select

from evomagentic.backends.storage.database import Database, repeatable
from evomagentic.backends.storage.journal import Journal
from evomagentic.backends.storage.run_folders import Folders, SharedFolders
from evomagentic.backends.storage.runs import Runs
from evomagentic.backends.storage.sqlite import Sqlite
from evomagentic.backends.storage.tables import identity
from evomagentic.core.errors import InputError, missing_extra
from evomagentic.core.settings import Settings

_servers: "WeakValueDictionary[tuple[str, str], Database]" = WeakValueDictionary()
"""The open PostgreSQL databases, so that a process's graphs and calls of `feedback` share connections."""
_opening = threading.Lock()


class Home:
    """Holds runs and what was learned. Nothing is read or created until first use."""

    def __init__(self, path: Path, server: Database | None = None) -> None:
        self.path = path
        self.database = server or Sqlite(path)
        self.shared = server is not None
        """Whether the database is PostgreSQL. If so, the folder holds only copies of the server's files."""

    @classmethod
    def of(cls, settings: Settings) -> "Home":
        url = settings.database and settings.database.get_secret_value()
        return cls(settings.home, _server(url, settings.database_schema) if url else None)

    @property
    def engine(self) -> Engine:
        return self.database.engine

    @cached_property
    @repeatable
    def id(self) -> str:
        """The database's random id, which is the same whatever machine or address it is reached from."""
        with self.engine.connect() as connection:
            return str(connection.scalar(select(identity.c.id)))

    @cached_property
    def local(self) -> Path:
        """The folder for this database's files. A server's get a subfolder, apart from any SQLite home in `path`."""
        if not self.shared:
            return self.path
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"Cannot use {self.path} as the home: {error.strerror}. Name another --home.") from error
        return self.path / "copies" / self.id

    @cached_property
    def folders(self) -> Folders:
        return SharedFolders(self.local / "runs", self.engine) if self.shared else Folders(self.local / "runs")

    @property
    def runs(self) -> Runs:
        return Runs(self.engine, self.folders.root)

    def journal(self, run_id: str) -> Journal:
        return Journal(self.engine, run_id)

    def folder(self, run_id: str) -> Path:
        return self.folders.path(run_id)

    def attachments(self, folder_id: str, names: Sequence[str]) -> list[Path]:
        """Return the paths of the copies of a run's attachments, for a run that had no workspace."""
        if names:
            self.folders.fetch(folder_id)
        return [self.folder(folder_id) / "workspace" / name for name in names]

    @contextmanager
    def holding(self, thread_id: str, seconds: float = 0) -> Iterator[None]:
        """Lock a conversation thread against other processes. Raise InputError if it stays locked for `seconds`."""
        with self.database.lock(thread_id, seconds) as free:
            if not free:
                raise InputError("Another process is working on this run. Stop it first, or let it finish.")
            yield

    def is_held(self, thread_id: str) -> bool:
        with self.if_free(thread_id) as free:
            return not free

    def if_free(self, name: str) -> AbstractContextManager[bool]:
        """Try to take a lock without waiting, and yield whether that worked."""
        return self.database.lock(name, 0)


def _server(url: str, schema: str) -> Database:
    try:
        import langgraph.checkpoint.postgres  # noqa: F401

        from evomagentic.backends.storage.postgresql.database import Postgres
    except ImportError as error:
        raise missing_extra("--database", "postgres") from error
    with _opening:
        return _servers.get((url, schema)) or _servers.setdefault((url, schema), Postgres(url, schema))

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
"""So that a process's graphs and calls of `feedback` share their connections."""
_opening = threading.Lock()


class Home:
    """Nothing is read or made until it is used."""

    def __init__(self, path: Path, server: Database | None = None) -> None:
        self.path = path
        self.database = server or Sqlite(path)
        self.shared = server is not None
        """Then the folder holds only copies of what the server has."""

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
        """The same on every machine, whatever address it is reached by."""
        with self.engine.connect() as connection:
            return str(connection.scalar(select(identity.c.id)))

    @cached_property
    def local(self) -> Path:
        """The folder of this database's files. Those of a SQLite home in the same place stay apart from them."""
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
        """The copies that a run without a workspace of the user's was given."""
        if names:
            self.folders.fetch(folder_id)
        return [self.folder(folder_id) / "workspace" / name for name in names]

    @contextmanager
    def holding(self, thread_id: str, seconds: float = 0) -> Iterator[None]:
        """Keep other processes off a thread."""
        with self.database.lock(thread_id, seconds) as free:
            if not free:
                raise InputError("Another process is working on this run. Stop it first, or let it finish.")
            yield

    def is_held(self, thread_id: str) -> bool:
        with self.if_free(thread_id) as free:
            return not free

    def if_free(self, name: str) -> AbstractContextManager[bool]:
        """Hold a lock if nobody else does, and say which."""
        return self.database.lock(name, 0)


def _server(url: str, schema: str) -> Database:
    try:
        import langgraph.checkpoint.postgres  # noqa: F401

        from evomagentic.backends.storage.postgresql.database import Postgres
    except ImportError as error:
        raise missing_extra("--database", "postgres") from error
    with _opening:
        return _servers.get((url, schema)) or _servers.setdefault((url, schema), Postgres(url, schema))

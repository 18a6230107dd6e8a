"""The folder that holds runs: their database, their checkpoints and their files."""

import hashlib
import re
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock, Timeout
from sqlalchemy import Engine

from evomagentic.backends.storage.database import open_database
from evomagentic.backends.storage.journal import Journal
from evomagentic.backends.storage.runs import Runs
from evomagentic.core.errors import InputError

if TYPE_CHECKING:
    from langgraph.checkpoint.sqlite import SqliteSaver


class Home:
    """Nothing is read or made until it is used."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @cached_property
    def engine(self) -> Engine:
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            return open_database(self.path / "evomagentic.db")
        except OSError as error:
            raise InputError(f"Cannot use {self.path} as the home: {error.strerror}. Name another --home.") from error

    @property
    def exists(self) -> bool:
        return (self.path / "evomagentic.db").is_file()

    @property
    def runs(self) -> Runs:
        return Runs(self.engine)

    def journal(self, run_id: str) -> Journal:
        return Journal(self.engine, run_id)

    def folder(self, run_id: str) -> Path:
        if not re.fullmatch("[0-9a-f]+", run_id):
            raise InputError(f"{run_id!r} is not a run's id.")
        return self.path / "runs" / run_id

    def attachments(self, folder_id: str, names: Sequence[str]) -> list[Path]:
        """The copies that a run without a workspace of the user's was given."""
        return [self.folder(folder_id) / "workspace" / name for name in names]

    @cached_property
    def checkpointer(self) -> "SqliteSaver":
        from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
        from langgraph.checkpoint.sqlite import SqliteSaver

        from evomagentic.core.state import STORED_TYPES

        self.engine  # noqa: B018 - makes the folder, and refuses a home of a newer format
        path = self.path / "checkpoints.db"
        try:
            connection = sqlite3.connect(path, timeout=60, check_same_thread=False)
            saver = SqliteSaver(connection, serde=JsonPlusSerializer(allowed_msgpack_modules=STORED_TYPES))
            with FileLock(path.with_suffix(".lock")):
                saver.setup()
            # A checkpoint lost to a power cut is made again from the journal, so it need not wait for the disk.
            connection.execute("PRAGMA synchronous=NORMAL")
        except sqlite3.DatabaseError as error:
            raise InputError(f"Cannot open {path}: {error}. Without it, only unfinished runs are lost.") from error
        return saver

    @contextmanager
    def holding(self, thread_id: str) -> Iterator[None]:
        """Keep other processes off a thread. The system lets go when the process dies."""
        with self.if_free(thread_id) as free:
            if not free:
                raise InputError("Another process is working on this run. Stop it first, or let it finish.")
            yield

    def is_held(self, thread_id: str) -> bool:
        with self.if_free(thread_id) as free:
            return not free

    @contextmanager
    def if_free(self, name: str) -> Iterator[bool]:
        """Hold a lock if nobody else does, and say which."""
        lock = FileLock(self.path / "locks" / hashlib.sha256(name.encode()).hexdigest()[:24])
        with suppress(Timeout):
            lock.acquire(blocking=False)
        try:
            yield lock.is_locked
        finally:
            lock.release()

"""A home's database as SQLite files in its folder."""

import errno
import hashlib
import logging
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock, Timeout
from sqlalchemy import URL, Connection, Engine, create_engine, event
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.exc import DatabaseError

from evomagentic.backends.storage import formats
from evomagentic.backends.storage.database import Patience, State, as_json
from evomagentic.core.concurrency import survive_forks
from evomagentic.core.errors import InputError, OutageError, StorageError

if TYPE_CHECKING:
    from langchain_core.runnables import RunnableConfig
    from langgraph.checkpoint.sqlite import SqliteSaver

_WAIT = 60
_FAULTS = {
    sqlite3.SQLITE_FULL: "Free some space",
    sqlite3.SQLITE_IOERR: "Check that its disk has room and is sound",
    sqlite3.SQLITE_READONLY: "Make it writable, or name another --home",
    sqlite3.SQLITE_CANTOPEN: "Make it writable, or name another --home",
    sqlite3.SQLITE_BUSY: "Another process is writing to it. Let it finish",
}
_log = logging.getLogger("evomagentic")


class Sqlite:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._path, self._checkpoints = folder / "evomagentic.db", folder / "checkpoints.db"
        self.name = str(folder)
        survive_forks(self)

    @property
    def exists(self) -> bool:
        return self._path.is_file()

    @property
    def engine(self) -> Engine:
        """Not a `cached_property`: in Python 3.11 its lock would queue threads behind each other's timeouts."""
        opened: Engine = self.__dict__.get("_engine") or self.__dict__.setdefault("_engine", self._opened())
        return opened

    def _opened(self) -> Engine:
        url = URL.create("sqlite", database=str(self._path))
        # A learner's hook holds a connection while it searches with another, so with a limit many runs would deadlock.
        engine = create_engine(url, max_overflow=-1, connect_args={"timeout": _WAIT}, json_serializer=as_json)
        event.listen(engine, "begin", _prepare)
        event.listen(engine, "commit", _count_the_wait)
        event.listen(engine, "handle_error", self._explain)
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._path.with_suffix(".lock").touch()  # So that a read-only home is refused before any work.
            with engine.connect() as connection:
                if not (self.exists and self._path.stat().st_size and formats.is_current(connection, str(self._path))):
                    self._migrate(connection)
        except DatabaseError as error:
            raise InputError(f"Cannot open {self._path}: {error.orig}. Restore it, or use another --home.") from error
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise StorageError(f"Cannot use {self.name} as the home: {error.strerror}. Free some space.") from error
            raise InputError(f"Cannot use {self.name} as the home: {error.strerror}. Name another --home.") from error
        return engine

    def _migrate(self, connection: Connection) -> None:
        """Migrate under a file lock. This ignores a request's short timeout, since the request needs its rules."""
        connection.rollback()
        with FileLock(self._path.with_suffix(".lock")), Patience(_WAIT, each=True):
            if not formats.is_current(connection, str(self._path)):
                connection.exec_driver_sql("PRAGMA journal_mode=WAL")
                # Python's driver would otherwise commit each table by itself.
                connection.exec_driver_sql("BEGIN IMMEDIATE")
                formats.migrate(connection)
                connection.commit()

    def _explain(self, context: ExceptionContext) -> StorageError | None:
        return _fault(context.original_exception, self._path)

    @cached_property
    def checkpointer(self) -> "SqliteSaver":
        from evomagentic.backends.storage.checkpoint_serializers import for_runs

        self.engine  # noqa: B018 - makes the folder, and refuses a home of a newer format
        path = self._checkpoints
        try:
            with FileLock(path.with_suffix(".lock")):
                saver = _saver(path, for_runs())
                saver.setup()
        except sqlite3.DatabaseError as error:
            damaged = InputError(f"Cannot open {path}: {error}. Without it, only unfinished runs are lost.")
            raise _fault(error, path) or damaged from error
        return saver

    @contextmanager
    def lock(self, name: str, seconds: float) -> Iterator[bool]:
        lock = FileLock(self._lock_file(name))
        with suppress(Timeout):
            lock.acquire(timeout=seconds)
        try:
            yield lock.is_locked
        finally:
            lock.release()

    def drop_lock(self, name: str) -> None:
        self._lock_file(name).unlink(missing_ok=True)

    def _lock_file(self, name: str) -> Path:
        return self._folder / "locks" / hashlib.sha256(name.encode()).hexdigest()[:24]

    @contextmanager
    def snapshot(self) -> Iterator[Connection]:
        with self.engine.connect() as connection:
            connection.exec_driver_sql("BEGIN")
            yield connection

    @contextmanager
    def exclusive(self) -> Iterator[Connection]:
        with self.engine.begin() as connection:
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    def load_state(self, group: str, thread: str) -> State | None:
        if not self._states(group).exists():
            return None
        try:
            with self._state_saver(group) as saver:
                checkpoint = saver.get(_thread(thread))
        except (sqlite3.DatabaseError, ValueError) as error:
            if isinstance(error, sqlite3.OperationalError):
                raise
            _log.warning("Making %s again, since it is damaged: %s", self._states(group), error)
            self.remove_states(group)
            return None
        return checkpoint["channel_values"] if checkpoint else None

    def save_state(self, group: str, thread: str, state: State) -> None:
        from evomagentic.backends.storage.checkpoint_serializers import checkpoint_of

        checkpoint = checkpoint_of(state)
        self._states(group).parent.mkdir(exist_ok=True)
        with self._state_saver(group) as saver:
            saver.put(_thread(thread), checkpoint, {"source": "update"}, {})
            with saver.cursor() as cursor:
                older = "DELETE FROM checkpoints WHERE thread_id = ? AND checkpoint_id != ?"
                cursor.execute(older, (thread, checkpoint["id"]))

    def remove_states(self, group: str) -> None:
        for suffix in (".db", ".db-wal", ".db-shm"):
            self._states(group).with_suffix(suffix).unlink(missing_ok=True)

    def _states(self, group: str) -> Path:
        return self._folder / f"{group}.db"

    @contextmanager
    def _state_saver(self, group: str) -> Iterator["SqliteSaver"]:
        from evomagentic.backends.storage.checkpoint_serializers import for_states

        with closing((saver := _saver(self._states(group), for_states())).conn):
            yield saver

    def erase_thread(self, thread_id: str) -> None:
        if self._checkpoints.exists():
            self.checkpointer.delete_thread(thread_id)

    def scrub(self) -> None:
        """Rewrite the files, since SQLite leaves deleted text in free pages and in its write-ahead log."""
        for path in filter(Path.exists, (self._path, self._checkpoints)):
            try:
                with closing(sqlite3.connect(path, timeout=_WAIT, isolation_level=None)) as connection:
                    connection.execute("VACUUM")
                    if connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                        raise sqlite3.OperationalError("another process is reading it")
            except sqlite3.Error as error:
                raise OutageError(
                    f"It is forgotten, but a copy may be left in the free space of {path} ({error}). "
                    "The next `memory forget` clears it, as does SQLite's VACUUM."
                ) from error

    def damage(self) -> str | None:
        self.checkpointer  # noqa: B018
        for path in (self._path, self._checkpoints):
            try:
                with closing(sqlite3.connect(path, timeout=_WAIT)) as connection:
                    verdict = connection.execute("PRAGMA quick_check").fetchone()[0]
            except sqlite3.DatabaseError as error:
                verdict = str(error)
            if verdict != "ok":
                return f"{path.name}: {verdict}"
        return None

    def before_fork(self) -> None:
        """Close the connections. SQLite's locks belong to a process, so a child must not inherit open files."""
        if engine := self.__dict__.get("_engine"):
            engine.dispose()

    def after_fork(self) -> None:
        if saver := self.__dict__.get("checkpointer"):
            saver.conn.close()
            saver.conn, saver.lock = _connect(self._checkpoints), threading.Lock()

    def close(self) -> None:
        if engine := self.__dict__.pop("_engine", None):
            engine.dispose()
        if saver := self.__dict__.pop("checkpointer", None):
            saver.conn.close()


def _prepare(connection: Connection) -> None:
    """Set a transaction's lock timeout from `Patience`. Only a durable one waits for fsync, which is slow."""
    patience, info = Patience.current(), connection.info
    wanted = {
        "busy_timeout": int((patience.left if patience else _WAIT) * 50) * 20,
        "synchronous": "FULL" if connection.get_execution_options().get("durable") else "NORMAL",
    }
    info["began"] = time.monotonic()
    for name, value in wanted.items():
        if info.get(name) != value:
            try:
                connection.connection.execute(f"PRAGMA {name}={value}")
            except sqlite3.DatabaseError as error:
                _count_a_lock(error)  # The statement that follows meets the same fault, and names it.
            else:
                info[name] = value


def _count_the_wait(connection: Connection) -> None:
    if patience := Patience.current():
        patience.spend(time.monotonic() - connection.info["began"])


def _count_a_lock(error: BaseException) -> None:
    if _code(error) == sqlite3.SQLITE_BUSY and (patience := Patience.current()):
        patience.spend(patience.left)


def _fault(error: BaseException, path: Path) -> StorageError | None:
    _count_a_lock(error)
    return StorageError(f"Cannot use {path}: {error}. {advice}.") if (advice := _FAULTS.get(_code(error))) else None


def _code(error: BaseException) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _thread(name: str) -> "RunnableConfig":
    return {"configurable": {"thread_id": name, "checkpoint_ns": ""}}


def _saver(path: Path, serde: Any) -> "SqliteSaver":
    from langgraph.checkpoint.sqlite import SqliteSaver

    class Saver(SqliteSaver):
        @contextmanager
        def cursor(self, transaction: bool = True) -> Iterator[sqlite3.Cursor]:
            try:
                with super().cursor(transaction) as cursor:
                    yield cursor
            except sqlite3.OperationalError as error:
                if fault := _fault(error, path):
                    raise fault from error
                raise

    return Saver(_connect(path), serde=serde)


def _connect(path: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(path, timeout=_WAIT, check_same_thread=False)
    # A checkpoint that is lost to a power cut can be made again, so it need not wait for the disk.
    connection.execute("PRAGMA synchronous=NORMAL")
    return connection

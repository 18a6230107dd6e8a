"""Connections to one schema of a server."""

import concurrent.futures
import threading
import time
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import Any

import psycopg
from psycopg import sql
from psycopg.conninfo import conninfo_to_dict
from psycopg.rows import DictRow, dict_row

from evomagentic.backends.storage.database import ConnectionLostError, Patience
from evomagentic.core.clipping import one_line
from evomagentic.core.concurrency import on_a_thread
from evomagentic.core.errors import InputError, StorageError

RESTART_SECONDS = 30.0
"""How long to keep reconnecting to a server that has answered before."""

_TICK = 0.02

# With these, the server lets go of a dead machine's locks within a minute, and a client notices a dead server.
_SESSION = {"tcp_keepalives_idle": 30, "tcp_keepalives_interval": 10, "tcp_keepalives_count": 3, "lock_timeout": "120s"}
_CLIENT = {"connect_timeout": 10, "keepalives_idle": 30, "keepalives_interval": 10, "application_name": "evomagentic"}


class _Connection(psycopg.Connection[Any]):
    """A connection that gives up on a silent server when `Patience` runs out. A server-side timeout could not."""

    def wait(self, gen: Any, interval: float = 0.1, **more: Any) -> Any:  # type: ignore[override]
        if (patience := Patience.current()) is None:
            return super().wait(gen, interval, **more)
        try:
            return super().wait(_impatient(gen, patience), _TICK, **more)
        except TimeoutError:
            self.close()
            raise psycopg.OperationalError("it did not answer in time") from None


def _impatient(steps: Generator[Any, Any, Any], patience: Patience) -> Generator[Any, Any, Any]:
    """Wrap psycopg's generator for a statement with a timeout. psycopg sends it 0 after each silent tick."""
    try:
        wanted, silence = next(steps), 0.0
        while True:
            if not (ready := (yield wanted)):
                silence, left = silence + _TICK, patience.left
                patience.spend(_TICK)
                if left <= _TICK or silence >= patience.most:
                    raise TimeoutError
            wanted = steps.send(ready)
    except StopIteration as end:
        return end.value


class Server:
    def __init__(self, url: str, schema: str) -> None:
        try:
            given = conninfo_to_dict(url)
        except psycopg.ProgrammingError:
            # Its message quotes the address, password and all.
            raise InputError("--database is not a valid address. Write postgresql://USER@HOST:PORT/NAME.") from None
        self._options: dict[str, Any] = {**_CLIENT, **given, "client_encoding": "utf8"}
        self._answered = False
        self._late: list[concurrent.futures.Future[psycopg.Connection[Any]]] = []
        self.schema = schema
        host = ":".join(str(given[key]) for key in ("host", "port") if key in given)
        self.name = f"the schema {schema} of postgresql://{host}/{given.get('dbname', '')}"

    def connect(self, autocommit: bool = False) -> psycopg.Connection[Any]:
        """Connect. If the server has answered before, retry for a while, except under `Patience` or at exit."""
        patience, deadline = Patience.current(), time.monotonic() + RESTART_SECONDS * self._answered
        while True:
            try:
                connection = self._connected_within(patience) if patience else self._connected()
            except psycopg.OperationalError as error:
                if patience or time.monotonic() >= deadline or not threading.main_thread().is_alive():
                    cause = one_line(str(error), 300).rstrip(".")
                    raise StorageError(f"Cannot reach {self.name}: {cause}. Check --database.") from error
                time.sleep(0.25)
            else:
                self._answered, connection.autocommit = True, autocommit
                return connection

    def _connected(self) -> psycopg.Connection[Any]:
        settings = {**_SESSION, "search_path": sql.Identifier(self.schema).as_string()}
        statement = sql.SQL("SELECT ") + sql.SQL(", ").join(
            sql.SQL("set_config({}, {}, false)").format(name, str(value)) for name, value in settings.items()
        )
        connection = _Connection.connect(**self._options, autocommit=True)
        connection.execute(statement)
        return connection

    def _connected_within(self, patience: Patience) -> psycopg.Connection[Any]:
        """Connect on a thread, since the driver's shortest timeout is 2 s. A late connection serves the next call."""
        started = time.monotonic()
        try:
            while (attempt := self._late.pop()).done() and attempt.exception():
                pass
        except IndexError:
            attempt = on_a_thread(self._connected)
        is_done = concurrent.futures.wait([attempt], patience.left).done
        patience.spend(time.monotonic() - started)
        if not is_done:
            self._late.append(attempt)
            raise psycopg.OperationalError("it did not answer in time")
        return attempt.result()

    def after_fork(self) -> None:
        self._late = []

    def fault(self, error: BaseException, lost: bool) -> StorageError | None:
        """Return a StorageError if the server is down, read-only or denies access, and None for any other error."""
        troubles = (
            psycopg.OperationalError,
            psycopg.errors.ReadOnlySqlTransaction,
            psycopg.errors.InsufficientPrivilege,
        )
        if not (lost or isinstance(error, troubles)):
            return None
        return (ConnectionLostError if lost else StorageError)(f"Cannot use {self.name}: {one_line(str(error), 300)}")


class Session:
    """One autocommit connection, used by one thread at a time. It reconnects when it is lost."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._lock = threading.RLock()
        self._connection: psycopg.Connection[DictRow] | None = None

    @contextmanager
    def used(self) -> Iterator[psycopg.Connection[DictRow]]:
        with self._lock:
            if self._connection is None or self._connection.closed:
                self._connection = self._server.connect(autocommit=True)
                self._connection.row_factory = dict_row
            try:
                yield self._connection
            except psycopg.Error as error:
                if fault := self._server.fault(error, self._connection.closed):
                    raise fault from error
                raise
            except KeyboardInterrupt:
                self.close()  # It may be in the middle of a statement.
                raise

    def after_fork(self) -> None:
        """Drop the inherited connection without closing it, which would end it for the parent too."""
        self._lock, self._connection = threading.RLock(), None

    def close(self) -> None:
        if self._connection:
            self._connection.close()

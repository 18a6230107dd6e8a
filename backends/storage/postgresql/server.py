"""Connections to one schema of a server."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psycopg
from psycopg import sql
from psycopg.conninfo import conninfo_to_dict
from psycopg.rows import DictRow, dict_row

from evomagentic.backends.storage.database import ConnectionLostError
from evomagentic.core.clipping import one_line
from evomagentic.core.errors import InputError, StorageError

RESTART_SECONDS = 30.0
"""How long a server that has answered before is waited for."""

# With these, the server lets go of a dead machine's locks within a minute, and a client notices a dead server.
_SESSION = {"tcp_keepalives_idle": 30, "tcp_keepalives_interval": 10, "tcp_keepalives_count": 3, "lock_timeout": "120s"}
_CLIENT = {"connect_timeout": 10, "keepalives_idle": 30, "keepalives_interval": 10, "application_name": "evomagentic"}


class Server:
    def __init__(self, url: str, schema: str) -> None:
        try:
            given = conninfo_to_dict(url)
        except psycopg.ProgrammingError:
            # Its message quotes the address, password and all.
            raise InputError("--database is not a valid address. Write postgresql://USER@HOST:PORT/NAME.") from None
        self._options: dict[str, Any] = {**_CLIENT, **given, "client_encoding": "utf8"}
        self._answered = False
        self.schema = schema
        host = ":".join(str(given[key]) for key in ("host", "port") if key in given)
        self.name = f"the schema {schema} of postgresql://{host}/{given.get('dbname', '')}"

    def connect(self, autocommit: bool = False) -> psycopg.Connection[Any]:
        deadline = time.monotonic() + RESTART_SECONDS * self._answered
        settings = {**_SESSION, "search_path": sql.Identifier(self.schema).as_string()}
        statement = sql.SQL("SELECT ") + sql.SQL(", ").join(
            sql.SQL("set_config({}, {}, false)").format(name, str(value)) for name, value in settings.items()
        )
        while True:
            try:
                connection = psycopg.connect(**self._options, autocommit=True)
                connection.execute(statement)
            except psycopg.OperationalError as error:
                if time.monotonic() >= deadline:
                    cause = one_line(str(error), 300).rstrip(".")
                    raise StorageError(f"Cannot reach {self.name}: {cause}. Check --database.") from error
                time.sleep(0.25)
            else:
                self._answered, connection.autocommit = True, autocommit
                return connection

    def fault(self, error: BaseException, lost: bool) -> StorageError | None:
        """None for an error that is not the server's own trouble."""
        troubles = (
            psycopg.OperationalError,
            psycopg.errors.ReadOnlySqlTransaction,
            psycopg.errors.InsufficientPrivilege,
        )
        if not (lost or isinstance(error, troubles)):
            return None
        return (ConnectionLostError if lost else StorageError)(f"Cannot use {self.name}: {one_line(str(error), 300)}")


class Session:
    """One connection that commits every statement, for one thread at a time. It is made again when it is lost."""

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

    def close(self) -> None:
        if self._connection:
            self._connection.close()

"""Advisory locks. All that a process holds are on one connection, so the server lets them go when it dies."""

import hashlib
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from evomagentic.backends.storage.database import repeatable
from evomagentic.backends.storage.postgresql.server import Server, Session
from evomagentic.core.errors import StorageError

_CHECKED_EVERY = 0.5


def key_of(schema: str, name: str) -> int:
    """Return a lock's number. It includes the schema, since advisory locks are shared by the whole database."""
    return int.from_bytes(hashlib.sha256(f"{schema}/{name}".encode()).digest()[:8], signed=True)


class Locks:
    def __init__(self, server: Server) -> None:
        self._schema = server.schema
        self.session = Session(server)
        self._guard = threading.Lock()
        self._held: set[int] = set()
        self._held_on: Any = None
        self._lost: set[int] = set()
        self._watching = False

    def after_fork(self) -> None:
        """Start with no locks in a forked child. The parent keeps its own."""
        self.session.after_fork()
        self._guard, self._held, self._lost, self._watching = threading.Lock(), set(), set(), False

    @contextmanager
    def lock(self, name: str, seconds: float) -> Iterator[bool]:
        """Poll for a lock. A blocking statement would hold up the other threads, and any index that is being built."""
        key, deadline = key_of(self._schema, name), time.monotonic() + seconds
        while not (taken := self._take(key)) and (seconds < 0 or time.monotonic() < deadline):
            time.sleep(0.05)
        try:
            yield taken
        finally:
            if taken:
                self._release(key)

    @repeatable
    def _take(self, key: int) -> bool:
        with self._guard, self.session.used() as connection:
            self._take_again(connection)
            if key in self._held:
                return False
            row = connection.execute("SELECT pg_try_advisory_lock(%s::bigint) AS taken", [key]).fetchone()
            if row and row["taken"]:
                self._held.add(key)
                self._watch()
            return key in self._held

    def _take_again(self, connection: Any) -> None:
        """After a reconnection, take this process's locks again, since the server has released them."""
        if connection is not self._held_on:
            self._lost, self._held_on = set(self._held), connection
        if lost := list(self._lost & self._held):
            taken = connection.execute("SELECT k, pg_try_advisory_lock(k) AS had FROM unnest(%s::bigint[]) k", [lost])
            self._lost = {row["k"] for row in taken if not row["had"]}

    def _watch(self) -> None:
        if not self._watching:
            with suppress(RuntimeError):  # Python is exiting.
                threading.Thread(target=self._keep, name="evomagentic-locks", daemon=True).start()
                self._watching = True

    def _keep(self) -> None:
        while True:
            time.sleep(_CHECKED_EVERY)
            with self._guard, suppress(StorageError):
                if not self._held:
                    self._watching = False
                    return
                with self.session.used() as connection:
                    connection.execute("SELECT 1")
                    self._take_again(connection)

    def _release(self, key: int) -> None:
        with self._guard:
            self._held.discard(key)
            self._lost.discard(key)
            if not self._held_on.closed:
                with suppress(StorageError), self.session.used() as connection:  # A lost connection holds nothing.
                    connection.execute("SELECT pg_advisory_unlock(%s::bigint)", [key])

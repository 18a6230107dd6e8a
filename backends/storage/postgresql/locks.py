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


def key_of(schema: str, name: str) -> int:
    """Advisory locks belong to the whole database."""
    return int.from_bytes(hashlib.sha256(f"{schema}/{name}".encode()).digest()[:8], signed=True)


class Locks:
    def __init__(self, server: Server) -> None:
        self._schema = server.schema
        self.session = Session(server)
        self._guard = threading.Lock()
        self._held: set[int] = set()
        self._held_on: Any = None

    @contextmanager
    def lock(self, name: str, seconds: float) -> Iterator[bool]:
        """It polls. A statement that waited would hold up the other threads, and any index that is being built."""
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
            if connection is not self._held_on:
                # The server has restarted, and let go of what the other threads still work under.
                connection.execute("SELECT pg_try_advisory_lock(k) FROM unnest(%s::bigint[]) k", [list(self._held)])
                self._held_on = connection
            if key in self._held:
                return False
            row = connection.execute("SELECT pg_try_advisory_lock(%s::bigint) AS taken", [key]).fetchone()
            if row and row["taken"]:
                self._held.add(key)
            return key in self._held

    def _release(self, key: int) -> None:
        with self._guard:
            self._held.discard(key)
            if not self._held_on.closed:
                with suppress(StorageError), self.session.used() as connection:  # A lost connection holds nothing.
                    connection.execute("SELECT pg_advisory_unlock(%s::bigint)", [key])

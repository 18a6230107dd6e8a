"""LangGraph's PostgreSQL checkpointer, on a connection that outlives a restart of the server."""

from collections.abc import Iterator
from typing import Any

from langgraph.checkpoint.base import CheckpointTuple
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.serde.base import SerializerProtocol

from evomagentic.backends.storage.database import repeatable
from evomagentic.backends.storage.postgresql.server import Session


class Checkpointer(PostgresSaver):
    """Reconnects and retries each operation, which is safe because every write is an upsert."""

    def __init__(self, session: Session, serde: SerializerProtocol) -> None:
        self.session = session
        with session.used() as connection:
            super().__init__(connection, serde=serde)

    @repeatable
    def _connected(self, method: Any, *given: Any, **named: Any) -> Any:
        with self.session.used() as self.conn:
            result = method(*given, **named)
            return [*result] if isinstance(result, Iterator) else result

    def setup(self) -> None:
        self._connected(super().setup)

    def get_tuple(self, *given: Any, **named: Any) -> Any:
        return self._connected(super().get_tuple, *given, **named)

    def list(self, *given: Any, **named: Any) -> Iterator[CheckpointTuple]:
        yield from self._connected(super().list, *given, **named)

    def put(self, *given: Any, **named: Any) -> Any:
        return self._connected(super().put, *given, **named)

    def put_writes(self, *given: Any, **named: Any) -> None:
        self._connected(super().put_writes, *given, **named)

    def delete_thread(self, thread_id: str) -> None:
        self._connected(super().delete_thread, thread_id)

"""What a run has already done, so that doing it again costs nothing and changes nothing."""

from typing import Any

from sqlalchemy import Engine, delete, insert, select

from evomagentic.backends.storage.database import repeatable
from evomagentic.backends.storage.tables import journal

ADVICE = "advice"
"""The key of what the learners gave the run."""
SELECTION = "selection"
"""The key of the learners that `auto` chose for it."""
SOURCES, BOOKMARK = "web/sources", "web/bookmark"
"""The keys of the pages that it has read, and of where its browser stands."""


class Journal:
    """One run's entries. Each is on disk when `put` returns."""

    def __init__(self, engine: Engine, run_id: str) -> None:
        self._engine = engine
        self._run_id = run_id

    @repeatable
    def get(self, key: str) -> dict[str, Any] | None:
        with self._engine.connect() as connection:
            value = connection.scalar(select(journal.c.value).filter_by(run_id=self._run_id, key=key))
        return None if value is None else dict(value)

    @repeatable
    def has(self, prefix: str) -> bool:
        query = select(journal.c.key).filter_by(run_id=self._run_id).where(journal.c.key.startswith(prefix))
        with self._engine.connect() as connection:
            return connection.scalar(query.limit(1)) is not None

    @repeatable
    def put(self, key: str, value: dict[str, Any] | None) -> None:
        """None removes the entry."""
        with self._engine.begin() as connection:
            connection.execute(delete(journal).filter_by(run_id=self._run_id, key=key))
            if value is not None:
                connection.execute(insert(journal).values(run_id=self._run_id, key=key, value=value))

"""The results of a run's finished steps, so that a node that runs again reads them back and repeats nothing."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from sqlalchemy import Engine, bindparam, delete, insert, select

from evomagentic.backends.storage.database import durably, repeatable
from evomagentic.backends.storage.tables import journal

ADVICE = "advice"
"""The key of the learners' advice for the run."""
SELECTION = "selection"
"""The key of the learners that `auto` chose for the run."""
SOURCES, BOOKMARK = "web/sources", "web/bookmark"
"""The keys of the pages that the run has read, and of its browser's saved state."""
STARTED = {"started": True}
"""A side effect's entry until its end is known. It survives a power cut, so that the call is not made twice."""

Entries = Mapping[str, dict[str, Any] | None]

_ALL = select(journal.c.key, journal.c.value).where(journal.c.run_id == bindparam("run"))
_DELETE = delete(journal).where(journal.c.run_id == bindparam("run"), journal.c.key == bindparam("entry"))
_INSERT = insert(journal)


class Journal:
    """One run's entries. Each is committed when `put` returns."""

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
    def entries(self, prefix: str = "") -> dict[str, dict[str, Any]]:
        with self._engine.connect() as connection:
            rows = connection.execute(_ALL, {"run": self._run_id})
            return {row.key: row.value for row in rows if row.key.startswith(prefix)}

    def put(self, key: str, value: dict[str, Any] | None) -> None:
        """Set an entry, or remove it if `value` is None."""
        self.put_all({key: value})

    @repeatable
    def put_all(self, entries: Entries) -> None:
        """Set or remove several entries in one transaction."""
        rows = [{"run_id": self._run_id, "key": key, "value": value} for key, value in entries.items()]
        with durably(self._engine) if STARTED in entries.values() else self._engine.begin() as connection:
            connection.execute(_DELETE, [{"run": self._run_id, "entry": key} for key in entries])
            if kept := [row for row in rows if row["value"] is not None]:
                connection.execute(_INSERT, kept)


class Effect:
    """One call that may have a side effect. It is journalled before it starts, so that it is never repeated unseen.

    The graph's tools, the user's own agents and the middleware's skills all go through this. With no `key`, as for a
    read-only call, only what is written `beside` it is kept.
    """

    def __init__(self, journal: Journal, key: str | None) -> None:
        self._journal = journal
        self._key = key

    def earlier(self) -> dict[str, Any] | None:
        """Return the call's entry, or None if it was never made. Without a `result`, its effect is unknown."""
        return self._journal.get(self._key) if self._key else None

    def start(self, beside: Entries | None = None) -> None:
        self._put(STARTED, beside)

    def finish(self, result: str, beside: Entries | None = None, **more: Any) -> None:
        self._put({"result": result, **more}, beside)

    def fail(self, error: str, beside: Entries | None = None) -> None:
        """Record that the call raised an error, perhaps after it had taken effect."""
        self._put({"error": error}, beside)

    def withdraw(self, beside: Entries | None = None) -> None:
        """Record that the call had no effect, so that it may be made again."""
        self._put(None, beside)

    def _put(self, entry: dict[str, Any] | None, beside: Entries | None) -> None:
        if entries := {**(beside or {}), **({self._key: entry} if self._key else {})}:
            self._journal.put_all(entries)


class CachedJournal(Journal):
    """A journal that reads the database once. It is for a running node, which is its run's only writer."""

    @cached_property
    def _cache(self) -> dict[str, dict[str, Any]]:
        return super().entries()

    def get(self, key: str) -> dict[str, Any] | None:
        return self._cache.get(key)

    def has(self, prefix: str) -> bool:
        return bool(self.entries(prefix))

    def entries(self, prefix: str = "") -> dict[str, dict[str, Any]]:
        return {key: value for key, value in self._cache.copy().items() if key.startswith(prefix)}

    def put_all(self, entries: Entries) -> None:
        super().put_all(entries)
        for key, value in entries.items():
            self._cache.pop(key, None) if value is None else self._cache.update({key: value})

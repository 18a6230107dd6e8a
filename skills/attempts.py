"""Counters for exponential backoff, so that drafting is retried less often where it keeps failing."""

from collections.abc import Collection

from sqlalchemy import Connection, delete, insert, select

from evomagentic.backends.storage.tables import skill_attempts

_c = skill_attempts.c


class Attempts:
    def __init__(self, connection: Connection, namespace: str, subject: str | None) -> None:
        self._connection, self._scope = connection, {"namespace": namespace, "subject": subject or ""}

    def get(self, names: Collection[str]) -> tuple[int, int]:
        """Return the failures in a row and the stored count of examples. `names` are aliases of one counter."""
        query = select(_c.failures, _c.examples).filter_by(**self._scope).where(_c.type.in_(names))
        row = self._connection.execute(query.order_by(_c.examples.desc())).first()
        return (row.failures, row.examples) if row else (0, 0)

    def put(self, name: str, failures: int, examples: int, aliases: Collection[str] = ()) -> None:
        """Store a counter and commit at once, so that an interrupted attempt is not repeated after every run."""
        self._connection.execute(delete(skill_attempts).filter_by(**self._scope).where(_c.type.in_([name, *aliases])))
        self._connection.execute(
            insert(skill_attempts).values(**self._scope, type=name, failures=failures, examples=examples)
        )
        self._connection.commit()

"""Counters by which learning backs off from work that keeps failing, for each type of task or family of runs."""

from collections.abc import Collection

from sqlalchemy import Connection, delete, insert, select

from evomagentic.backends.storage.tables import skill_attempts

_c = skill_attempts.c


class Attempts:
    def __init__(self, connection: Connection, namespace: str, subject: str | None) -> None:
        self._connection, self._scope = connection, {"namespace": namespace, "subject": subject or ""}

    def get(self, names: Collection[str]) -> tuple[int, int]:
        """The failures in a row, and a count of examples. `names` all stand for one kind of work."""
        query = select(_c.failures, _c.examples).filter_by(**self._scope).where(_c.type.in_(names))
        row = self._connection.execute(query.order_by(_c.examples.desc())).first()
        return (row.failures, row.examples) if row else (0, 0)

    def put(self, name: str, failures: int, examples: int, aliases: Collection[str] = ()) -> None:
        """It is committed at once, so that work which is cut short is not begun again after every run."""
        self._connection.execute(delete(skill_attempts).filter_by(**self._scope).where(_c.type.in_([name, *aliases])))
        self._connection.execute(
            insert(skill_attempts).values(**self._scope, type=name, failures=failures, examples=examples)
        )
        self._connection.commit()

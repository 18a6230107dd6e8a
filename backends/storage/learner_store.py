"""A learner's own values in the home's database."""

from collections.abc import Callable
from typing import Any

from sqlalchemy import Connection, bindparam, delete, insert, select

from evomagentic.backends.storage.tables import learner_values

_VALUE = select(learner_values.c.value).filter_by(
    **{name: bindparam(name) for name in ("learner", "namespace", "subject", "key")}
)


class LearnerStore:
    """A learner's key-value store. Writes belong to the connection's transaction, unless `commits` is set.

    `connection` may be a function that connects on first use, so that a hook that reads nothing needs no database.
    """

    def __init__(
        self,
        connection: Connection | Callable[[], Connection],
        learner: str,
        namespace: str,
        subject: str | None,
        commits: bool = False,
    ) -> None:
        self._connection = connection
        self.namespace = namespace
        self.subject = subject
        self._commits = commits
        self._scope = {"learner": learner, "namespace": namespace, "subject": subject or ""}

    @property
    def connection(self) -> Connection:
        if callable(self._connection):
            self._connection = self._connection()
        return self._connection

    def close(self) -> None:
        if not callable(self._connection):
            self._connection.close()

    def get(self, key: str, default: Any = None) -> Any:
        value = self.connection.scalar(_VALUE, {"key": key, **self._scope})
        return default if value is None else value

    def put(self, key: str, value: Any) -> None:
        self.connection.execute(delete(learner_values).filter_by(key=key, **self._scope))
        if value is not None:
            self.connection.execute(insert(learner_values).values(key=key, value=value, **self._scope))
        if self._commits:
            self.connection.commit()

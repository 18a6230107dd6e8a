"""A learner's own values in the home's database."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, cast

from sqlalchemy import Connection, bindparam, delete, insert, select

from evomagentic.backends.storage.tables import learner_values

_VALUE = select(learner_values.c.value).filter_by(
    **{name: bindparam(name) for name in ("learner", "namespace", "subject", "key")}
)


class LearnerStore:
    """Writes belong to the connection's transaction, unless `commits` is set."""

    def __init__(
        self, connection: Connection, learner: str, namespace: str, subject: str | None, commits: bool = False
    ) -> None:
        self._connect: Callable[[], Connection] = lambda: connection
        self.namespace = namespace
        self.subject = subject
        self._commits = commits
        self._scope = {"learner": learner, "namespace": namespace, "subject": subject or ""}

    @cached_property
    def connection(self) -> Connection:
        return self._connect()

    def get(self, key: str, default: Any = None) -> Any:
        value = self.connection.scalar(_VALUE, {"key": key, **self._scope})
        return default if value is None else value

    def put(self, key: str, value: Any) -> None:
        self.connection.execute(delete(learner_values).filter_by(key=key, **self._scope))
        if value is not None:
            self.connection.execute(insert(learner_values).values(key=key, value=value, **self._scope))
        if self._commits:
            self.connection.commit()


class LazyStore(LearnerStore):
    """It connects when it is first used, and commits each `put`. A hook that reads nothing needs no database."""

    def __init__(self, connect: Callable[[], Connection], learner: str, namespace: str, subject: str | None) -> None:
        super().__init__(cast(Connection, None), learner, namespace, subject, commits=True)
        self._connect = connect

    def close(self) -> None:
        if "connection" in self.__dict__:
            self.connection.close()

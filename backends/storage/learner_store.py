"""A learner's own values in the home's database."""

from typing import Any

from sqlalchemy import Connection, delete, insert, select

from evomagentic.backends.storage.tables import learner_values


class LearnerStore:
    """Writes belong to the connection's transaction, unless `commits` is set."""

    def __init__(
        self, connection: Connection, learner: str, namespace: str, subject: str | None, commits: bool = False
    ) -> None:
        self.connection = connection
        self.namespace = namespace
        self.subject = subject
        self._commits = commits
        self._scope = {"learner": learner, "namespace": namespace, "subject": subject or ""}

    def get(self, key: str, default: Any = None) -> Any:
        value = self.connection.scalar(select(learner_values.c.value).filter_by(key=key, **self._scope))
        return default if value is None else value

    def put(self, key: str, value: Any) -> None:
        self.connection.execute(delete(learner_values).filter_by(key=key, **self._scope))
        if value is not None:
            self.connection.execute(insert(learner_values).values(key=key, value=value, **self._scope))
        if self._commits:
            self.connection.commit()

"""A task type's id never changes, but after a merger it stands for another."""

from sqlalchemy import Connection, select

from evomagentic.backends.storage.tables import task_types


def current(connection: Connection, namespace: str, name: str) -> str:
    return connection.scalar(select(task_types.c.stands_for).filter_by(namespace=namespace, id=name)) or name


def aliases(connection: Connection, namespace: str, name: str) -> list[str]:
    """Every id of a type."""
    query = select(task_types.c.id).filter_by(namespace=namespace, stands_for=current(connection, namespace, name))
    return list(connection.scalars(query)) or [name]

"""Resolve task types' ids. When two types are merged, one id becomes an alias of the other."""

from sqlalchemy import Connection, bindparam, func, select

from evomagentic.backends.storage.tables import task_types

_named, _c = task_types.alias(), task_types.c
_CURRENT = select(_named.c.stands_for).where(_named.c.namespace == bindparam("space"), _named.c.id == bindparam("name"))
_ALIASES = select(_c.id).where(
    _c.namespace == bindparam("space"), _c.stands_for == func.coalesce(_CURRENT.scalar_subquery(), bindparam("name"))
)


def current(connection: Connection, namespace: str, name: str) -> str:
    return connection.scalar(_CURRENT, {"space": namespace, "name": name}) or name


def aliases(connection: Connection, namespace: str, name: str) -> list[str]:
    """Every id of a type."""
    return list(connection.scalars(_ALIASES, {"space": namespace, "name": name})) or [name]

"""Create the tables, columns and indexes that a format added, from their marks in `storage/tables/`."""

from collections.abc import Mapping
from typing import Any

import sqlalchemy as sa
from alembic import op

from evomagentic.backends.storage.tables import metadata

TEXT = sa.String().with_variant(sa.String(collation="C"), "postgresql")
"""Text that sorts by bytes, as in SQLite. A locale's collation skips punctuation, which breaks ranges of ids."""

_FIRST_FORMAT = 4


def add_marked(number: int, dropped_later: Mapping[str, sa.Column[Any]] = {}) -> dict[str, sa.Table]:
    """Create all that is new in a format, and return its new tables by name.

    `dropped_later` has the columns that today's tables lack, each under the `table.column` that it followed.
    """
    created = {}
    for table in metadata.tables.values():
        new = [column for column in table.columns if _since(column) == number]
        if table.info.get("since", _FIRST_FORMAT) == number:
            columns = (one for column in new for one in (_copy(column), dropped_later.get(str(column))))
            created[table.name] = op.create_table(table.name, *(c for c in columns if c is not None), **table.kwargs)
        else:
            for column in new:
                op.add_column(table.name, _copy(column))
        for index in sorted(table.indexes, key=lambda index: str(index.name)):
            if index.info.get("since", max(map(_since, index.columns))) == number:
                op.create_index(index.name, table.name, index.columns.keys(), unique=index.unique)
    return created


def _since(column: sa.Column[Any]) -> int:
    return int((column.table.info | column.info).get("since", _FIRST_FORMAT))


def _copy(column: sa.Column[Any]) -> sa.Column[Any]:
    return sa.Column(
        column.name,
        TEXT if isinstance(column.type, sa.String) else column.type,
        primary_key=column.primary_key,
        nullable=column.nullable,
        unique=column.unique,
        server_default=getattr(column.server_default, "arg", None),
    )

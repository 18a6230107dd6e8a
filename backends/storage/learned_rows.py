"""Export and import all that a namespace has learned, as plain rows. Run records and the log are not included."""

import json
import re
import secrets
from base64 import b64decode, b64encode
from collections.abc import Mapping
from typing import Any

from sqlalchemy import (
    JSON,
    ColumnElement,
    Connection,
    LargeBinary,
    MetaData,
    Select,
    Table,
    create_engine,
    insert,
    literal,
    null,
    select,
    true,
    union,
)

from evomagentic.backends.storage import formats
from evomagentic.backends.storage import tables as t
from evomagentic.backends.storage.traces import Traces
from evomagentic.core.errors import InputError
from evomagentic.core.trace import Trace

Rows = dict[str, list[dict[str, Any]]]

_NOT_EXPORTED = {
    "runs",
    "journal",
    "events",
    "cursors",
    "identity",
    "run_files",
    "skill_attempts",
    "policy_models",
    "policy_weights",
    "proposals",
    "proposal_sources",
    "large_results",
    "trace_parts",
}
"""Every other table is exported. A trace is exported whole, with its shared texts inlined."""
_TABLES = {name: table for name, table in t.metadata.tables.items() if name not in _NOT_EXPORTED}
_OWNERS = {
    "accounts": {"experience": ["experiences"]},
    **{
        name: {"skill": ["skills"]}
        for name, table in _TABLES.items()
        if "skill" in table.c and not table.c.skill.nullable
    },
    "graph_edges": {"source": ["graph_nodes"], "target": ["graph_nodes"]},
    "graph_entries": {"item": ["graph_nodes", "graph_edges"]},
    "derivations": {"made": ["experiences", "facts", "skills", "graph_nodes"]},
}
"""For each table without a namespace of its own: its foreign key columns, and the tables that they point to."""
_LEARNED = [name for name in _TABLES if name not in (*_OWNERS, "traces", "passages")]
_TESTS = [table for name, table in _TABLES.items() if name.startswith("skill_") and "run_id" in table.c]
"""Skills are tested on the traces of these tables' runs."""
_EVENTS = {name: column for name, table in _TABLES.items() for column in ("event", "since_event") if column in table.c}
_AUTO_NUMBERED = [name for name, table in _TABLES.items() if table.primary_key.columns.keys() == ["number"]]
"""Tables whose rows get new numbers from the importing home."""
_ID = re.compile(r"\b[efsg0-9a-d][0-9a-f]{11,63}\b")


def _query(name: str, namespace: str) -> Select[Any]:
    table = t.metadata.tables[name]
    if name == "skill_examples":
        # Export only the fact that a user corrected a type, which pauses its skills, and not the examples' content.
        blank: dict[str, ColumnElement[Any]] = {"body": literal({}, JSON), "refuted": null(), "reviewed": true()}
        columns = [
            blank[column.name].label(column.name) if column.name in blank else column for column in table.columns
        ]
        return select(*columns).where(table.c.namespace == namespace, table.c.corrects)
    if name == "traces":
        tested = union(*(select(source.c.run_id) for source in _TESTS if source is not t.skill_uses))
        return select(table).filter_by(namespace=namespace).where(table.c.run_id.in_(tested))
    if name in _LEARNED:
        confirmed = [table.c.run_id.in_(select(t.rewards.c.run_id))] if name in ("choices", "decisions") else []
        return select(table).filter_by(namespace=namespace).where(*confirmed)
    column, owners = next(iter(_OWNERS[name].items()))
    ids = [_query(owner, namespace).with_only_columns(t.metadata.tables[owner].c.id) for owner in owners]
    query = select(table).where(table.c[column].in_(ids[0].union_all(*ids[1:]) if ids[1:] else ids[0]))
    # Only the version in use, since that is the one that the importing home tests.
    in_use = select(t.skills.c.version).where(t.skills.c.id == t.skill_versions.c.skill).scalar_subquery()
    return query.where(table.c.version == in_use) if name == "skill_versions" else query


def read_rows(connection: Connection, namespace: str) -> Rows:
    """Read a namespace's exportable rows, except passages, for which see `read_passages`."""
    rows = {name: _plain(connection, name, _query(name, namespace)) for name in _TABLES if name != "passages"}
    store = Traces(connection, namespace)
    for row, trace in zip(rows["traces"], store.many([row["run_id"] for row in rows["traces"]]), strict=True):
        row["body"] = store.whole(trace).model_dump(mode="json")
    return rows


def read_passages(connection: Connection, shelves: Mapping[str, str]) -> list[dict[str, Any]]:
    """Read the passages of some shelves. `shelves` maps each shelf to its name in the export."""
    queries = {name: select(t.passages).filter_by(shelf=shelf) for shelf, name in shelves.items()}
    return [row | {"shelf": name} for name, query in queries.items() for row in _plain(connection, "passages", query)]


def _plain(connection: Connection, name: str, query: Select[Any]) -> list[dict[str, Any]]:
    rows = connection.execute(query.order_by(*t.metadata.tables[name].primary_key)).mappings()
    return [{k: b64encode(v).decode() if isinstance(v, bytes) else v for k, v in row.items()} for row in rows]


def has_learned(connection: Connection, namespace: str) -> bool:
    return any(connection.execute(_query(name, namespace).limit(1)).first() for name in _LEARNED)


def without_orphans(rows: Rows) -> Rows:
    """Drop the rows whose foreign keys point to a row that is not in `rows`."""
    rows = dict(rows)
    for name, columns in _OWNERS.items():
        for column, owners in columns.items():
            known = {row["id"] for owner in owners for row in rows[owner]}
            rows[name] = [row for row in rows[name] if row[column] in known]
    return rows


def upgraded(rows: Rows, home_format: str, namespace: str) -> Rows:
    """Bring an earlier release's rows up to date: put them in a database of its format, and migrate that."""
    with create_engine("sqlite://").begin() as connection:
        formats.migrate(connection, home_format)
        (earlier := MetaData()).reflect(connection)
        for name, given in rows.items():
            if given:
                connection.execute(insert(earlier.tables[name]), [_typed(earlier.tables[name], row) for row in given])
        formats.migrate(connection)
        return read_rows(connection, namespace) | {"passages": _plain(connection, "passages", select(t.passages))}


def with_new_ids(rows: Rows) -> Rows:
    """Replace every id with a new one, for a home that has them already, as when copying a namespace within it."""
    ids = {row.get(column) for table in rows.values() for row in table for column in ("id", "run_id")}
    ids -= {row["id"] for row in rows["task_types"]}
    new = {
        old: old[0] + secrets.token_hex(32)[1 : len(old)] for old in ids if isinstance(old, str) and _ID.fullmatch(old)
    }
    return json.loads(_ID.sub(lambda match: new.get(match[0], match[0]), json.dumps(rows)))  # type: ignore[no-any-return]


def write_rows(connection: Connection, namespace: str, rows: Rows, shelves: Mapping[str, str]) -> None:
    """Import rows, refusing any that points outside them. `shelves` maps the export's shelf names to this home's."""
    for name, columns in _OWNERS.items():
        for column, owners in columns.items():
            known = {row["id"] for owner in owners for row in rows[owner]}
            if stray := [row[column] for row in rows[name] if row[column] not in known]:
                raise InputError(f"its {name} point to {stray[0]!r}, which it does not hold")
    # Imported event numbers are shifted below zero, so that they are older than any event of this home.
    shift = 1 + max((row[column] for name, column in _EVENTS.items() for row in rows[name]), default=0)
    uses: dict[int, Any] = {}
    for row in rows["traces"]:
        Traces(connection, namespace).put(Trace.model_validate(row["body"] | {"run_id": row["run_id"]}))
    for name in sorted(_TABLES.keys() - {"traces"}, key=lambda name: (name != "skill_uses", name)):
        table, values = t.metadata.tables[name], []
        for given in rows[name]:
            row = _typed(table, given)
            row |= {"namespace": namespace} if "namespace" in table.c else {}
            row |= {_EVENTS[name]: row[_EVENTS[name]] - shift} if name in _EVENTS else {}
            if name == "passages":
                row |= {"shelf": shelves[row["shelf"]], "id": secrets.token_hex(12)}
            if name == "skills":
                since = max((new for old, new in uses.items() if old <= row["since_use"]), default=0)
                # An approval is for one home, and a file from elsewhere cannot give it.
                row |= {"since_use": since, "checked_out": "", "refused": "", "approved": None, "approved_under": None}
            values.append({key: value for key, value in row.items() if key != "number" or name not in _AUTO_NUMBERED})
        if name == "skill_uses":
            for given, row in zip(rows[name], values, strict=True):
                uses[given["number"]] = connection.scalar(insert(table).values(row).returning(table.c.number))
        elif values:
            connection.execute(insert(table), values)


def _typed(table: Table, row: dict[str, Any]) -> dict[str, Any]:
    typed = {}
    for column in table.columns:
        value = row[column.name]
        if isinstance(column.type, LargeBinary) and value is not None:
            value = b64decode(value, validate=True)
        kind = column.type.python_type
        if not (kind in (dict, object) or isinstance(value, kind) or (value is None and column.nullable)):
            raise InputError(f"in its {table.name}, {column.name} is not of the type {kind.__name__}")
        typed[column.name] = value
    return typed

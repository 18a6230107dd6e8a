"""All that a namespace has learned, as plain rows for another home. Runs' records and the log stay behind."""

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
    Select,
    Table,
    insert,
    literal,
    null,
    select,
    true,
    union,
)

from evomagentic.backends.storage import tables as t
from evomagentic.core.errors import InputError

Rows = dict[str, list[dict[str, Any]]]

_OWNERS = {
    "experiences": t.experiences.c.id,
    "facts": t.facts.c.id,
    "skills": t.skills.c.id,
    "graph_nodes": t.graph_nodes.c.id,
}
_BELONGS = {
    "accounts": {"experience": ["experiences"]},
    "skill_versions": {"skill": ["skills"]},
    "skill_uses": {"skill": ["skills"]},
    "procedures": {"skill": ["skills"]},
    "graph_edges": {"source": ["graph_nodes"], "target": ["graph_nodes"]},
    "graph_entries": {"item": ["graph_nodes", "graph_edges"]},
    "derivations": {"made": list(_OWNERS)},
}
"""Tables whose rows belong to others, and the tables that their columns point into."""
_LEARNED = (
    "task_types",
    "type_examples",
    *_OWNERS,
    "rewards",
    "choices",
    "decisions",
    "policies",
    "skill_examples",
    "learner_values",
    "methods",
    "procedure_runs",
)
_TRACES = ("traces", "large_results")
_SCOPED = (*_LEARNED, *_TRACES)
TABLES = (*_SCOPED, *_BELONGS, "passages")
_EVENTS = {
    "task_types": "event",
    "accounts": "event",
    "facts": "event",
    "methods": "event",
    "procedure_runs": "event",
    "skills": "since_event",
    "skill_examples": "event",
}
_COUNTED = ("skill_uses", "choices", "graph_entries", "passages")
"""The home numbers their rows."""
_ID = re.compile(r"\b[efsg0-9a-d][0-9a-f]{11,63}\b")


def _query(name: str, namespace: str) -> Select[Any]:
    table = t.metadata.tables[name]
    if name == "skill_examples":
        # Only that a user has corrected a type, which suspends its skills. The examples' files stay behind.
        blank: dict[str, ColumnElement[Any]] = {"body": literal({}, JSON), "refuted": null(), "reviewed": true()}
        columns = [
            blank[column.name].label(column.name) if column.name in blank else column for column in table.columns
        ]
        return select(*columns).where(table.c.namespace == namespace, table.c.corrects)
    if name in _TRACES:
        learned = union(*(select(source.c.run_id) for source in (t.methods, t.skill_examples, t.procedure_runs)))
        return select(table).filter_by(namespace=namespace).where(table.c.run_id.in_(learned))
    if name in _SCOPED:
        confirmed = [table.c.run_id.in_(select(t.rewards.c.run_id))] if name in ("choices", "decisions") else []
        return select(table).filter_by(namespace=namespace).where(*confirmed)
    column, owners = next(iter(_BELONGS[name].items()))
    ids = [_query(owner, namespace).with_only_columns(t.metadata.tables[owner].c.id) for owner in owners]
    query = select(table).where(table.c[column].in_(ids[0].union_all(*ids[1:]) if ids[1:] else ids[0]))
    # Only the version in use, since that is the one that the importing home tests.
    in_use = select(t.skills.c.version).where(t.skills.c.id == t.skill_versions.c.skill).scalar_subquery()
    return query.where(table.c.version == in_use) if name == "skill_versions" else query


def read_rows(connection: Connection, namespace: str) -> Rows:
    """All but the passages, whose shelves the caller knows."""
    return {name: _plain(connection, name, _query(name, namespace)) for name in TABLES if name != "passages"}


def read_passages(connection: Connection, shelves: Mapping[str, str]) -> list[dict[str, Any]]:
    """`shelves` maps each shelf to the name that it travels under."""
    queries = {name: select(t.passages).filter_by(shelf=shelf) for shelf, name in shelves.items()}
    return [row | {"shelf": name} for name, query in queries.items() for row in _plain(connection, "passages", query)]


def _plain(connection: Connection, name: str, query: Select[Any]) -> list[dict[str, Any]]:
    rows = connection.execute(query.order_by(*t.metadata.tables[name].primary_key)).mappings()
    return [{k: b64encode(v).decode() if isinstance(v, bytes) else v for k, v in row.items()} for row in rows]


def has_learned(connection: Connection, namespace: str) -> bool:
    return any(connection.execute(_query(name, namespace).limit(1)).first() for name in _LEARNED)


def without_orphans(rows: Rows) -> Rows:
    """Without the rows that point to one that was left out."""
    rows = dict(rows)
    for name, columns in _BELONGS.items():
        for column, owners in columns.items():
            known = {row["id"] for owner in owners for row in rows[owner]}
            rows[name] = [row for row in rows[name] if row[column] in known]
    return rows


def from_format_1(rows: Rows) -> Rows:
    """Add the tables and the columns that the first format of exports did not have."""
    subjects = {row["id"]: row["subject"] for row in rows["experiences"]}
    owners = {row["run_id"]: subjects.get(row["experience"]) for row in rows["accounts"]}
    # An example that left no experience may be any subject's, if there were any.
    unknown = "run=" if any(subjects.values()) else None
    return (
        {name: [] for name in ("methods", "procedures", "procedure_runs", *_TRACES)}
        | rows
        | {
            "facts": [row | {"always": False, "replaces": None, "origin": None} for row in rows["facts"]],
            "type_examples": [row | {"subject": owners.get(row["run_id"], unknown)} for row in rows["type_examples"]],
        }
    )


def with_new_ids(rows: Rows) -> Rows:
    """For a home that has these ids already, as when a namespace is copied within it."""
    ids = {row.get(column) for table in rows.values() for row in table for column in ("id", "run_id")}
    ids -= {row["id"] for row in rows["task_types"]}
    new = {
        old: old[0] + secrets.token_hex(32)[1 : len(old)] for old in ids if isinstance(old, str) and _ID.fullmatch(old)
    }
    return json.loads(_ID.sub(lambda match: new.get(match[0], match[0]), json.dumps(rows)))  # type: ignore[no-any-return]


def write_rows(connection: Connection, namespace: str, rows: Rows, shelves: Mapping[str, str]) -> None:
    """`shelves` maps the names that shelves travel under to this namespace's. No row can reach outside it."""
    for name, columns in _BELONGS.items():
        for column, owners in columns.items():
            known = {row["id"] for owner in owners for row in rows[owner]}
            if stray := [row[column] for row in rows[name] if row[column] not in known]:
                raise InputError(f"its {name} point to {stray[0]!r}, which it does not hold")
    # Below zero, all that was imported is older than any event of this home.
    shift = 1 + max((row[column] for name, column in _EVENTS.items() for row in rows[name]), default=0)
    uses: dict[int, Any] = {}
    for name in sorted(TABLES, key=lambda name: name != "skill_uses"):
        table, values = t.metadata.tables[name], []
        for given in rows[name]:
            row = _typed(table, given)
            row |= {"namespace": namespace} if "namespace" in table.c else {}
            row |= {_EVENTS[name]: row[_EVENTS[name]] - shift} if name in _EVENTS else {}
            if name == "passages":
                row |= {"shelf": shelves[row["shelf"]], "id": secrets.token_hex(12)}
            if name == "skills":
                since = max((new for old, new in uses.items() if old <= row["since_use"]), default=0)
                row |= {"since_use": since, "checked_out": "", "refused": ""}
            values.append({key: value for key, value in row.items() if key != "number" or name not in _COUNTED})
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

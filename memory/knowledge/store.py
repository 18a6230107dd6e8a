"""The knowledge graph in SQL. It is append-only: an item's status follows from its entries. Only forgetting deletes."""

import secrets
import time
from collections.abc import Collection, Iterable, Sequence
from functools import cache
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, bindparam, delete, exists, func, insert, select

from evomagentic.backends.storage.derivations import derive
from evomagentic.backends.storage.tables import graph_edges, graph_entries, graph_nodes
from evomagentic.backends.storage.type_ids import aliases
from evomagentic.memory.knowledge.items import SUPPORT, WRITTEN, Kind, Node, Relation, Says, mastery

nodes, edges, entries = graph_nodes.c, graph_edges.c, graph_entries.c

_OUTCOMES_READ = 50
_ANY_LESSON = select(nodes.id).where(nodes.namespace == bindparam("namespace"), nodes.subject == bindparam("subject"))
_ANY_LESSON = _ANY_LESSON.where(nodes.kind.in_(WRITTEN)).limit(1)


@cache
def standing() -> ColumnElement[bool]:
    """The SQL condition that an entry has not been withdrawn by its run."""
    later = graph_entries.alias().c
    same = (later.run_id == entries.run_id, later.item == entries.item, later.number > entries.number)
    return ~exists().where(*same, later.says + "" == "withdrawn")  # `+ ""` makes the database use the run's index.


@cache
def live(item: ColumnElement[str], says: tuple[Says, ...] = SUPPORT) -> ColumnElement[bool]:
    """The SQL condition that some run still supports a node or an edge, and it has neither expired nor been retired."""
    fresh = entries.expires.is_(None) | (entries.expires > bindparam("now", callable_=lambda: time.time(), unique=True))
    borne_out = exists().where(entries.item == item, entries.says.in_(says), fresh, standing())
    return borne_out & ~exists().where(entries.item == item, entries.says == "retired", standing())


class KnowledgeGraph:
    """One subject's part of a namespace's graph."""

    def __init__(self, connection: Connection, namespace: str, subject: str | None) -> None:
        self.connection = connection
        self.namespace = namespace
        self.subject = subject
        self._scope = {"namespace": namespace, "subject": subject or ""}

    def node(self, kind: Kind, key: str | None = None, task_type: str = "", text: str = "", **body: Any) -> str:
        """Find or create a node, and return its id. Without a key, a new node is always created."""
        if key and (found := self.connection.scalar(select(nodes.id).filter_by(**self._scope, kind=kind, key=key))):
            return str(found)
        name = _new_id()
        row = {"id": name, "kind": kind, "key": key or name, "type": task_type, "text": text, "body": body}
        self.connection.execute(insert(graph_nodes).values(**self._scope, **row, time=time.time()))
        return name

    def edge(self, source: str, relation: Relation, target: str) -> str:
        ends = {"source": source, "relation": relation, "target": target}
        if (name := self.connection.scalar(select(edges.id).filter_by(**ends))) is None:
            self.connection.execute(insert(graph_edges).values(id=(name := _new_id()), **ends))
        return str(name)

    def say(self, run_id: str, says: Says, items: Iterable[str], expires: float | None = None) -> None:
        said = {"run_id": run_id, "says": says, "expires": expires, "time": time.time()}
        if rows := [{"item": item, **said} for item in dict.fromkeys(items)]:
            self.connection.execute(insert(graph_entries), rows)

    def written(self, run_ids: Iterable[str], node: str, *links: str) -> None:
        """Enter a lesson that a teacher made from some runs. It may quote them, so forgetting any of them erases it."""
        for run_id in run_ids:
            self.say(run_id, "seen", [node, *links])
            derive(self.connection, run_id, node)

    def said_by(self, run_id: str, *says: Says) -> list[str]:
        query = select(entries.item).filter_by(run_id=run_id).where((entries.says + "").in_(says), standing())
        return list(dict.fromkeys(self.connection.scalars(query)))

    def taught_from(self, run_id: str) -> list[str]:
        """The lessons and edges that a teacher made from a confirmed run, without skills, which the library owns."""
        said = self.said_by(run_id, "seen")
        lessons = select(nodes.id).where(nodes.id.in_(said), nodes.kind != "skill")
        links = select(edges.id).where(edges.id.in_(said), edges.relation != "skill_of")
        return [*self.connection.scalars(lessons), *self.connection.scalars(links)]

    def has_lessons(self) -> bool:
        """Whether a teacher has ever written here. It is cheap, and spares most requests the walk through the graph."""
        return self.connection.scalar(_ANY_LESSON, self._scope) is not None

    def where(self, *conditions: ColumnElement[bool], limit: int | None = None) -> list[Node]:
        """The live nodes that meet the conditions, newest first."""
        return self._read(select(graph_nodes).filter_by(**self._scope).where(*conditions).limit(limit))

    def _read(self, query: Select[Any]) -> list[Node]:
        rows = self.connection.execute(query.where(live(nodes.id)).order_by(nodes.time.desc(), nodes.text))
        return [Node(**row) for row in rows.mappings()]

    def of_type(self, kind: Kind, task_type: str, limit: int | None = None) -> list[Node]:
        names = aliases(self.connection, self.namespace, task_type)
        return self.where(nodes.kind == kind, nodes.type.in_(names), limit=limit)

    def targets(
        self,
        sources: Sequence[Node],
        relation: Relation,
        *conditions: ColumnElement[bool],
        says: Sequence[Says] = SUPPORT,
    ) -> list[Node]:
        """Follow a relation from some nodes, along the edges that have a live entry of one of the kinds in `says`."""
        query = select(edges.target).where(edges.source.in_([node.id for node in sources]), edges.relation == relation)
        return self._named(query.where(live(edges.id, tuple(says))), *conditions) if sources else []

    def sources(self, targets: Sequence[Node], relation: Relation) -> list[Node]:
        query = select(edges.source).where(edges.target.in_([node.id for node in targets]), edges.relation == relation)
        return self._named(query.where(live(edges.id))) if targets else []

    def _named(self, ids: Select[Any], *conditions: ColumnElement[bool]) -> list[Node]:
        """Read nodes by id. Edges never cross subjects, so the query needs no scope and can use the primary key."""
        return self._read(select(graph_nodes).where(nodes.id.in_(ids), *conditions))

    def latest(self, items: Collection[str], *says: Says, limit: int | None = None) -> list[tuple[str, Says]]:
        """The run id and kind of the matching entries for some items, newest first."""
        query = select(entries.run_id, entries.says).where(entries.item.in_(items), entries.says.in_(says), standing())
        return [
            (row.run_id, row.says)
            for row in self.connection.execute(query.order_by(entries.number.desc()).limit(limit))
        ]

    def count(self, items: Collection[str], says: Says) -> int:
        query = select(func.count()).where(entries.item.in_(items), entries.says == says, standing())
        return self.connection.scalar(query) or 0

    def mastery(self, of: Sequence[Node]) -> float | None:
        outcomes = self.latest([node.id for node in of], "good", "bad", limit=_OUTCOMES_READ)
        return mastery([says == "good" for _, says in reversed(outcomes)])

    def capabilities(self, task_type: str) -> list[list[Node]]:
        """Three levels of capabilities: those that a type needs, their prerequisites, and theirs in turn."""
        levels = [self.targets(self.of_type("type", task_type), "needs")]
        for _ in range(2):
            known = {node.id for level in levels for node in level}
            levels.append([node for node in self.sources(levels[-1], "prerequisite_of") if node.id not in known])
        return levels


def erase(connection: Connection, run_ids: Collection[str], node_ids: Collection[str]) -> None:
    """Delete some nodes, all entries of some runs, and any item that no run supports any longer."""
    statements = (delete(graph_entries).filter_by(run_id=run_id).returning(entries.item) for run_id in run_ids)
    touched = {item for statement in statements for item in connection.scalars(statement)}
    named = select(entries.number).where(entries.says.in_(SUPPORT)).limit(1)
    gone = {*node_ids, *(item for item in touched if connection.scalar(named.filter_by(item=item)) is None)}
    for item in list(gone):
        gone.update(connection.scalars(select(edges.id).where((edges.source == item) | (edges.target == item))))
    for item in gone:
        for column in (nodes.id, edges.id, entries.item):
            connection.execute(delete(column.table).where(column == item))


def _new_id() -> str:
    return f"g{secrets.token_hex(6)[1:]}"

"""A snapshot of a namespace's knowledge graph, retired and expired items included, for display and export."""

import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Literal

from pydantic import BaseModel
from sqlalchemy import Connection, Row, select

from evomagentic.backends.storage.tables import experiences, graph_edges, graph_entries, graph_nodes
from evomagentic.backends.storage.type_ids import current
from evomagentic.core.clipping import one_line
from evomagentic.memory.advice import described
from evomagentic.memory.experiences import Experiences
from evomagentic.memory.knowledge.items import SUPPORT, Kind, Node, Relation, mastery
from evomagentic.memory.knowledge.store import edges, entries, nodes, standing

Status = Literal["active", "retired", "withdrawn", "expired"]

_AT_A_TIME = 5000


class RunHistory(BaseModel):
    """The status and the counts of a node or an edge, summed up from its entries."""

    status: Status
    runs: list[str]
    """The ids of the runs that it came from."""
    right: int
    wrong: int
    helped: int
    hurt: int
    mastery: float | None

    @classmethod
    def of(cls, rows: Sequence[Row[Any]]) -> "RunHistory":
        said = [row.says for row in rows if row.standing]
        support = [row for row in rows if row.standing and row.says in SUPPORT]
        fresh = any(row.expires is None or row.expires > time.time() for row in support)
        ended: Status | None = "retired" if "retired" in said else None
        return cls(
            status=ended or ("active" if fresh else "expired" if support else "withdrawn"),
            runs=list(dict.fromkeys(row.run_id for row in support or rows if row.says in SUPPORT)),
            right=said.count("good"),
            wrong=said.count("bad"),
            helped=said.count("helped"),
            hurt=said.count("hurt"),
            mastery=mastery([says == "good" for says in said if says in ("good", "bad")][-50:]),
        )


class ShownNode(RunHistory):
    id: str
    subgraph: str
    kind: Kind
    subject: str
    type: str
    label: str
    text: str


class ShownEdge(RunHistory):
    id: str
    source: str
    relation: Relation
    target: str


class Snapshot(BaseModel):
    namespace: str
    nodes: list[ShownNode]
    edges: list[ShownEdge]


def histories(connection: Connection, ids: Sequence[str]) -> dict[str, RunHistory]:
    told: dict[str, list[Row[Any]]] = defaultdict(list)
    for start in range(0, len(ids), _AT_A_TIME):
        query = select(graph_entries, standing().label("standing")).where(entries.item.in_(ids[start:][:_AT_A_TIME]))
        for row in connection.execute(query.order_by(entries.number)):
            told[row.item].append(row)
    return {name: RunHistory.of(told[name]) for name in ids}


def text_of(node: Node) -> str:
    return f"Earlier task: {node.body['task']}\n{node.text}" if node.kind == "correction" else node.text


def snapshot(connection: Connection, namespace: str, subject: str | None) -> Snapshot:
    """Read one subject's part of the graph, or with None every subject's."""
    scope = [nodes.namespace == namespace, *([nodes.subject == subject] if subject else [])]
    found = [
        Node(**row) for row in connection.execute(select(graph_nodes).where(*scope).order_by(nodes.time)).mappings()
    ]
    links = (
        connection.execute(select(graph_edges).where(edges.source.in_(select(nodes.id).where(*scope)))).mappings().all()
    )
    told = histories(connection, [*(node.id for node in found), *(link["id"] for link in links)])
    kept = Experiences(connection, namespace).where(*([experiences.c.subject == subject] if subject else []))
    traces = {experience.id: described(experience) for experience in kept}
    examples = {(experience.subject or "", experience.type): experience.account.task for experience in kept}
    shown = []
    for node in found:
        text, label = text_of(node), node.text
        if node.kind == "trace":
            text = traces.get(node.key, "")
        if node.kind in ("trace", "correction"):
            label = text.removeprefix("Earlier task: ")
        elif not text:
            example = examples.get((node.subject, node.type))
            text = f"Tasks of the type {node.type}" + (f", such as: {example}" if example else ".")
            label = f"{node.type}: {example}" if example else node.type
        about = node.model_dump(include={"id", "kind", "subject"}) | {"subgraph": node.subgraph, "text": text}
        task_type = node.type and current(connection, namespace, node.type)
        shown.append(ShownNode(**dict(told[node.id]), **about, type=task_type, label=one_line(label or node.kind, 70)))
    return Snapshot(namespace=namespace, nodes=shown, edges=[ShownEdge(**dict(told[e["id"]]), **e) for e in links])

"""The tools, sites, files and table columns that runs have met. What is not met again expires."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from evomagentic.core.episode import Episode
from evomagentic.core.similarity import without_numbers
from evomagentic.core.trace import Trace
from evomagentic.memory.knowledge.items import Kind, Node
from evomagentic.memory.knowledge.store import KnowledgeGraph, nodes

LIFETIME = 30 * 86400

_HOST = re.compile(r"https?://(?:[^\s/@\"']*@)?([a-z0-9.-]+)", re.IGNORECASE)
_TABLE = re.compile(r"\.(csv|tsv|xlsx|xlsm)$", re.IGNORECASE)
_MOST_OF_A_KIND = 8


@dataclass(frozen=True)
class Change:
    name: str
    earlier: Node


def met(graph: KnowledgeGraph, episode: Episode, trace: Trace | None, type_node: str) -> list[str]:
    """Add nodes and edges for the tools, sites, files and columns that a run used, and return their ids."""
    calls = [call for call in (trace.calls if trace else ()) if call.status == "ok"]
    found: dict[Kind, list[str]] = {
        "tool": [call.name for call in calls],
        "site": [host.lower() for call in calls for host in _HOST.findall(json.dumps(call.args))],
        "file": [name for name, _ in _files(episode.typing.inputs)],
    }
    items = []
    for kind, names in found.items():
        for name in list(dict.fromkeys(names))[:_MOST_OF_A_KIND]:
            items += [node := graph.node(kind, name, text=name), graph.edge(type_node, "uses", node)]
    for name, header in list(_files(episode.typing.inputs))[:_MOST_OF_A_KIND]:
        if header:
            columns, file = graph.node("columns", header, text=header), graph.node("file", name, text=name)
            items += [columns, file, graph.edge(columns, "columns_of", file)]
    return items


def proven_sites(graph: KnowledgeGraph, types: Sequence[Node]) -> list[Node]:
    """The sites that a type's confirmed successes have used lately."""
    used = graph.targets(types, "uses", nodes.kind == "site", says=["good"])
    return sorted(used, key=lambda node: node.text)[:_MOST_OF_A_KIND]


def changes(graph: KnowledgeGraph, types: Sequence[Node], inputs: Sequence[str]) -> list[Change]:
    """Find the tables whose columns differ from earlier ones of the same name, so that old programs may not fit."""
    headers, found = {name: header for name, header in _files(inputs) if header}, []
    for file in graph.targets(types, "uses", nodes.kind == "file", nodes.key.in_(headers)) if headers else []:
        known = graph.sources([file], "columns_of")
        if known and headers[file.key] not in [node.text for node in known]:
            name = next(line.partition(": ")[0] for line in inputs if without_numbers(line).startswith(f"{file.key}: "))
            found.append(Change(name, known[0]))
    return found


def _files(inputs: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yield each file's name and table header, with numbers masked, since they are mostly dates and data."""
    for line in inputs:
        name, separator, first = line.partition(": ")
        if separator:
            yield without_numbers(name), without_numbers(first) if _TABLE.search(name) else ""

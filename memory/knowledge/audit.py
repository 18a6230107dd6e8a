"""The graph as one HTML file that needs no network, and as GraphML."""

import re
from base64 import b64encode
from hashlib import sha256

from evomagentic.core.templates import render
from evomagentic.memory.knowledge.items import MASTERED, SUBGRAPHS
from evomagentic.memory.knowledge.snapshot import Snapshot

_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def as_html(snapshot: Snapshot) -> str:
    """The data is inert JSON that the script shows as text, and the page's policy lets no other script run."""
    parts = {name: render(f"memory/knowledge/page/{name}", mastered=MASTERED) for name in ("style.css", "script.js")}
    hashes = {name: b64encode(sha256(text.encode()).digest()).decode() for name, text in parts.items()}
    data = snapshot.model_dump_json().replace("<", "\\u003c")
    return render("memory/knowledge/page/page.html", parts=parts, hashes=hashes, data=data, subgraphs=SUBGRAPHS)


def as_graphml(snapshot: Snapshot) -> str:
    import networkx

    def attributes(values: dict[str, object]) -> dict[str, object]:
        flat = {name: " ".join(v) if isinstance(v, list) else v for name, v in values.items() if v is not None}
        return {name: _NOT_XML.sub("\ufffd", v) if isinstance(v, str) else v for name, v in flat.items()}

    graph = networkx.MultiDiGraph()
    graph.add_nodes_from((node.id, attributes(node.model_dump(exclude={"id"}))) for node in snapshot.nodes)
    for edge in snapshot.edges:
        graph.add_edge(
            edge.source, edge.target, edge.id, **attributes(edge.model_dump(exclude={"id", "source", "target"}))
        )
    # Without indenting, which would change the lines inside a text.
    return '<?xml version="1.0" encoding="utf-8"?>\n' + "\n".join(networkx.generate_graphml(graph, prettyprint=False))

"""The knowledge graph's kinds of nodes, edges and entries, and the rendering of its prompts."""

from collections.abc import Sequence
from typing import Any, Literal

from pydantic import BaseModel

from evomagentic.core.clipping import quoted
from evomagentic.core.templates import render

Kind = Literal[
    "type", "capability", "skill", "trace", "correction", "strategy", "principle", "tool", "site", "file", "columns"
]
Relation = Literal["needs", "uses", "prerequisite_of", "skill_of", "experience_of", "principle_of", "columns_of"]

Says = Literal["good", "bad", "seen", "helped", "hurt", "taught", "dropped", "withdrawn", "retired"]
"""What an entry records about a node or an edge, on behalf of a run.

`good`, `bad` and `seen` support the item, with a confirmed success, a confirmed failure, or neither. `helped` and
`hurt` are the outcomes of runs that recalled it. `taught` and `dropped` are a teacher's attempts at a type. `withdrawn`
cancels the run's earlier entries for the item, and `retired` ends the item whatever other runs say.
"""
SUPPORT: tuple[Says, ...] = ("good", "bad", "seen")

WRITTEN: tuple[Kind, ...] = ("correction", "strategy", "principle")
"""The kinds of node that a teacher writes, which are called lessons."""
SUBGRAPHS: dict[str, tuple[Kind, ...]] = {
    "task types": ("type",),
    "capabilities": ("capability", "skill"),
    "experiences": ("trace", *WRITTEN),
    "environment": ("tool", "site", "file", "columns"),
}

MASTERED = 0.8
_FADING = 0.9


class Node(BaseModel, frozen=True):
    id: str
    subject: str
    kind: Kind
    key: str
    """Unique within its kind: a type's id, a name, or the id of the memory that it stands for."""
    type: str = ""
    text: str = ""
    body: dict[str, Any] = {}
    time: float

    @property
    def subgraph(self) -> str:
        return next(name for name, kinds in SUBGRAPHS.items() if self.kind in kinds)

    @property
    def facts(self) -> list[str]:
        """The ids of the facts that the teacher knew when it wrote this lesson, which is valid only while they are."""
        return list(self.body.get("facts", []))


def mastery(outcomes: Sequence[bool]) -> float | None:
    """The share of confirmed runs that were right, the later counting more. It falls as fast as it rises."""
    weights = [_FADING**age for age in reversed(range(len(outcomes)))]
    right = sum(weight for weight, good in zip(weights, outcomes, strict=True) if good)
    # A prior of one run at 50%, so that a single success is not mastery.
    return (right + 0.5) / (sum(weights) + 1) if weights else None


def prompt(template: str, /, **values: object) -> str:
    """Render one of the graph's prompts. They use `quoted` to show whatever a model wrote as a quotation."""
    return render(f"memory/knowledge/prompts/{template}", quoted=quoted, **values)

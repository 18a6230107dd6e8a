"""In `evolve`, the teacher draws principles from a type's failures, and splits a capability that stays weak."""

import re
from collections.abc import Sequence
from typing import Any

from evomagentic.core.clipping import clip, one_line
from evomagentic.core.learner import TEACHER, Workshop
from evomagentic.core.redaction import redact
from evomagentic.core.schemas import TEXT, object_of
from evomagentic.core.words import borrowed_words, stems
from evomagentic.memory.episode_summary import gives_away
from evomagentic.memory.knowledge.corrections import Failure, failure_of
from evomagentic.memory.knowledge.items import MASTERED, Node, prompt
from evomagentic.memory.knowledge.store import KnowledgeGraph, nodes

_FAILURES_SHOWN, _FEWEST_FAILURES = 4, 2
_MOST_AT_ONCE, _MOST_PREREQUISITES, _NAMES_SHOWN = 3, 6, 30
_SHORTEST, _LONGEST = 20, 400

_PRINCIPLES = object_of(principles={"type": "array", "items": TEXT, "maxItems": _MOST_AT_ONCE})
_SPLIT = object_of(parts={"type": "array", "items": object_of(name=TEXT, principle=TEXT), "maxItems": _MOST_AT_ONCE})


def deepen(graph: KnowledgeGraph, task_type: str, workshop: Workshop) -> None:
    """Write principles for a weak type that has none, or else split its weakest capability. One model call at most."""
    own, prerequisites, deeper = graph.capabilities(task_type)
    runs = graph.latest([node.id for node in graph.of_type("type", task_type)], "bad", limit=_FAILURES_SHOWN)
    failures = [failure for run_id, _ in runs if (failure := failure_of(graph, run_id))]
    if len(failures) < _FEWEST_FAILURES or (graph.mastery(own) or 0) >= MASTERED:
        return
    teacher = _Teacher(graph, task_type, failures, workshop)
    if not (principles := graph.sources(own, "principle_of")):
        teacher.write_principles(own[0])
    elif len(prerequisites) + len(deeper) < _MOST_PREREQUISITES:
        weakest = min(prerequisites, key=lambda node: graph.mastery([node]) or 0, default=own[0])
        teacher.split(weakest, principles, [*own, *prerequisites, *deeper])
    graph.connection.commit()


class _Teacher:
    def __init__(self, graph: KnowledgeGraph, task_type: str, failures: Sequence[Failure], workshop: Workshop) -> None:
        self._graph = graph
        self._type = task_type
        self._failures = failures
        self._workshop = workshop
        self._principles: Sequence[Node] = ()
        self._runs = [failure.episode.run_id for failure in failures]

    def _ask(self, template: str, schema: dict[str, Any], **values: object) -> list[Any]:
        asked = prompt(template, failures=self._failures, clip=clip, **values)
        given = (self._workshop.ask_for(TEACHER, asked, schema) or {}).get(schema["required"][0])
        still = all(failure_of(self._graph, run_id) for run_id in self._runs)
        return given[:_MOST_AT_ONCE] if isinstance(given, list) and still else []

    def write_principles(self, capability: Node) -> None:
        for text in dict.fromkeys(map(str, self._ask("principles", _PRINCIPLES))):
            self._add(text, capability.id)

    def split(self, whole: Node, principles: Sequence[Node], related: Sequence[Node]) -> None:
        """Split a capability into prerequisites. Types share those of the same name, so one type can help another."""
        graph, self._principles = self._graph, principles
        named = graph.where(nodes.kind == "capability", nodes.type == "", limit=_NAMES_SHOWN)
        names = [node.text for node in named if node not in related]
        for part in self._ask("split", _SPLIT, whole=whole, principles=principles, names=names):
            part = part if isinstance(part, dict) else {}
            name = " ".join(re.findall(r"[^\W\d_]+", redact(str(part.get("name", ""))).casefold())[:6])[:80]
            taken = next((node for node in named if node.text == name), None)
            if not name or taken in related or not (taken or self._usable(str(part.get("principle", "")))):
                continue
            capability = taken.id if taken else graph.node("capability", text=name)
            link = graph.edge(capability, "prerequisite_of", whole.id)
            if taken:
                for run_id in self._runs:
                    graph.say(run_id, "seen", [link])
            else:
                graph.written(self._runs, capability, link)
                self._add(str(part["principle"]), capability)
            self._workshop.say(f"The type {self._type} needs: {name}.")

    def _usable(self, text: str) -> str:
        """Clean up a principle's text, or give "" if it is too short or reveals an answer."""
        text = one_line(redact(text), _LONGEST)
        stale = any(gives_away(text, failure.outcome.answer, failure.episode.task) for failure in self._failures)
        return "" if stale or len(text) < _SHORTEST else text

    def _add(self, text: str, capability: str) -> None:
        if text := self._usable(text):
            under = sorted({name for failure in self._failures for name in failure.facts})
            borrowed = sorted({word for failure in self._failures for word in failure.words_in(text)})
            # The teacher of a split reads earlier principles, and may repeat what they took from other tasks.
            earlier = (word for node in self._principles for word in node.body.get("borrowed", stems(node.text)))
            borrowed = sorted({*borrowed, *borrowed_words(text, " ".join(earlier))})
            node = self._graph.node("principle", None, self._type, text, facts=under, borrowed=borrowed)
            self._graph.written(self._runs, node, self._graph.edge(node, "principle_of", capability))
            self._workshop.say(f"A principle for the type {self._type}: {text}")

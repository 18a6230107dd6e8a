"""Recall the knowledge graph's lessons for a type of task, and word them for each role."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from evomagentic.core.learner import Advice, Situation
from evomagentic.core.ledgers import SKILL_WRITER
from evomagentic.core.similarity import Signature, wording
from evomagentic.core.words import stems
from evomagentic.memory.advice import TokenBudget
from evomagentic.memory.knowledge import environment
from evomagentic.memory.knowledge.items import Node, prompt
from evomagentic.memory.knowledge.store import KnowledgeGraph

_OF_A_CAPABILITY, _MOST_PRINCIPLES = 3, 6
_RUN_PROGRAMS = ("coder", SKILL_WRITER)


@dataclass(frozen=True)
class Lessons:
    corrections: Sequence[Node]
    """The teacher's worked solutions, best first."""
    rules: Sequence[Node]
    """The type's strategy, its principles, and then those of its prerequisites."""

    @classmethod
    def of(cls, graph: KnowledgeGraph, situation: Situation, hold: Callable[[Collection[str]], bool]) -> "Lessons":
        """Find the lessons for a task's type. `hold` takes the ids of facts, and says whether they all still apply."""
        task, task_type = Signature.of(situation.task.text), situation.task_type

        def rank(node: Node) -> tuple[int, float]:
            """Rank a correction by how many facts its teacher knew, and then by its track record and similarity."""
            helped, hurt = graph.count([node.id], "helped"), graph.count([node.id], "hurt")
            alike = wording(task, Signature.of(node.body["task"]))
            return len(node.facts), (helped + 1) / (helped + hurt + 2) + alike / 2

        if not graph.has_lessons():
            return cls([], [])
        corrections = [node for node in graph.of_type("correction", task_type) if hold(node.facts)]
        strategies = [node for node in graph.of_type("strategy", task_type) if hold(node.facts)]
        principles: list[Node] = []
        for level in graph.capabilities(task_type):
            for capability in sorted(level, key=lambda node: graph.mastery([node]) or 0):
                found = graph.sources([capability], "principle_of")
                principles += [node for node in found if hold(node.facts)][:_OF_A_CAPABILITY]
        return cls(sorted(corrections, key=rank, reverse=True), strategies[:1] + principles[:_MOST_PRINCIPLES])

    def with_the_operators(self, operators: "Lessons", situation: Situation) -> "Lessons":
        """Add the operator's principles, as from `evolve`, unless they would leak words from another subject's task.

        A principle from before format 5 does not list the words that it took from its tasks, and is never shared.
        """
        own = stems(" ".join([situation.task.text, *situation.inputs]))
        general = [node for node in operators.rules if "borrowed" in node.body and own >= set(node.body["borrowed"])]
        return Lessons(self.corrections, [*self.rules, *general][: 1 + _MOST_PRINCIPLES])

    def __bool__(self) -> bool:
        return bool(self.corrections or self.rules)

    def advice(self, situation: Situation, budget: TokenBudget, suggest: bool) -> list[Advice]:
        """Every role gets the rules. An agent gets one worked correction, and a program only if it can run one."""
        rules = [node for node in self.rules if budget.fits(node.text)]
        best: dict[str, Node] = {}
        for node in self.corrections:
            if node.body["form"] not in best and budget.fits(node.body["task"] + node.text):
                best[node.body["form"]] = node
        if situation.query is not None:
            return [_advice(None, rules, list(best.values()))] if rules or best else []
        first = next((node for node in self.corrections if node in best.values()), None)
        author = first and {"program": "coder", "reasoning": "researcher"}[first.body["form"]]
        advice = []
        if rules or first:
            text = prompt("plan", rules=rules, author=author if author in situation.agents else None)
            sources = tuple(node.id for node in [*rules, *filter(None, [first])])
            advice.append(Advice(text=text, role="manager", agent=author if suggest else None, sources=sources))
            advice.append(Advice(text=text, role="replan", sources=sources))
        for agent in dict.fromkeys([*situation.agents, SKILL_WRITER, "planner"]):
            example = (best.get("program") if agent in _RUN_PROGRAMS else None) or best.get("reasoning")
            advice += [_advice(agent, rules, [example] if example else [])] if rules or example else []
        return advice


def _advice(role: str | None, rules: Sequence[Node], corrections: Sequence[Node]) -> Advice:
    text = prompt("agent", rules=rules, corrections=corrections, role=role)
    return Advice(text=text, role=role, sources=tuple(node.id for node in [*rules, *corrections]))


def on_environment(graph: KnowledgeGraph, situation: Situation, budget: TokenBudget) -> list[Advice]:
    """Advise on what the task itself does not show: sites that worked before, and table columns that have changed."""
    types = graph.of_type("type", situation.task_type)
    if not types:
        return []
    sites = environment.proven_sites(graph, types)
    changes = environment.changes(graph, types, situation.inputs)
    if not (met := [*sites, *(change.earlier for change in changes)]):
        return []
    text = prompt("environment", sites=sites, changes=changes)
    roles = [None] if situation.query is not None else situation.agents
    sources = tuple(node.id for node in met)
    return [Advice(text=text, role=role, sources=sources) for role in roles] if budget.fits(text) else []

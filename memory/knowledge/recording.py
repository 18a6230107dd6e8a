"""Enter a run into the graph, or take it out. No model is called."""

from collections.abc import Sequence

from sqlalchemy import String, cast, select

from evomagentic.backends.storage.derivations import derived
from evomagentic.backends.storage.tables import skill_versions, skills
from evomagentic.core.episode import FACT_ID, GRAPH_ID, Episode, LogEvent, Outcome
from evomagentic.memory.experiences import Experiences, does_harm
from evomagentic.memory.knowledge import environment
from evomagentic.memory.knowledge.items import SUPPORT, WRITTEN, Says
from evomagentic.memory.knowledge.store import KnowledgeGraph, erase, nodes
from evomagentic.memory.task_types import type_of

_CHANCES = 5


def record(graph: KnowledgeGraph, event: LogEvent) -> None:
    if event.forgotten:
        _forget(graph, event.forgotten)
    if (episode := event.episode) is None:
        return
    run_id, outcome = episode.run_id, event.outcome
    if _same_verdict(outcome, event.previous) and event.kind == "outcome":
        return
    if event.previous or event.kind == "outcome":
        said = graph.said_by(run_id, *SUPPORT, "helped", "hurt", "taught", "dropped", "retired")
        graph.say(run_id, "withdrawn", said)
    if outcome is None or episode.excuses(outcome):
        return
    says: Says = "seen" if not outcome.confirmed else "good" if outcome.good else "bad"
    task_type = type_of(episode)
    kind, capability = graph.node("type", task_type, task_type), graph.node("capability", task_type, task_type)
    graph.say(run_id, says, [kind, capability, graph.edge(kind, "needs", capability)])
    graph.say(run_id, says, [node.id for level in graph.capabilities(task_type)[1:] for node in level])
    graph.say(run_id, says, environment.met(graph, episode, event.trace, kind), event.time + environment.LIFETIME)
    experience = Experiences(graph.connection, graph.namespace).of_run(run_id)
    if experience and experience.account.good:
        trace = graph.node("trace", experience.id, task_type)
        graph.say(run_id, says, [trace, graph.edge(trace, "experience_of", capability)])
    if name := episode.used.skill:
        skill = graph.node("skill", name, text=name)
        graph.say(run_id, says, [skill, graph.edge(skill, "skill_of", capability)])
    elif outcome.confirmed:
        _credit(graph, episode, outcome)


def _same_verdict(outcome: Outcome | None, previous: Outcome | None) -> bool:
    """Whether an outcome only repeats the previous one, so that the lessons made from the run still hold."""
    if outcome is None or previous is None:
        return False
    return (
        outcome.confirmed == previous.confirmed and outcome.model_copy(update={"source": previous.source}) == previous
    )


def _credit(graph: KnowledgeGraph, episode: Episode, outcome: Outcome) -> None:
    """Count a run's outcome for the lessons that it recalled. Retire any that do harm or have never helped."""
    recalled = graph.where(nodes.id.in_(episode.used.memories), nodes.kind.in_(WRITTEN))
    graph.say(episode.run_id, "helped" if outcome.good else "hurt", [node.id for node in recalled])
    if recalled and not outcome.good:
        types = [node.id for node in graph.of_type("type", type_of(episode))]
        right, wrong = graph.count(types, "good"), graph.count(types, "bad")
        counts = {node.id: (graph.count([node.id], "helped"), graph.count([node.id], "hurt")) for node in recalled}
        spent = [name for name, (helped, hurt) in counts.items() if not helped and hurt >= _CHANCES]
        graph.say(
            episode.run_id, "retired", spent + [name for name in counts if does_harm(*counts[name], right, wrong)]
        )


def link_skills(graph: KnowledgeGraph) -> None:
    """Add new skills to the graph, through their tests' runs. A skill is written after those runs were entered."""
    s, v = skills.c, skill_versions.c
    known = select(nodes.key).filter_by(namespace=graph.namespace, subject=graph.subject or "", kind="skill")
    query = select(s.name, v.body, v.cases).join(skill_versions, (v.skill == s.id) & (v.version == s.version))
    query = query.where(s.namespace == graph.namespace, s.subject == graph.subject, s.name.not_in(known))
    for name, body, cases in graph.connection.execute(query).all():
        runs = [case["run_id"] for case in cases if case.get("run_id")]
        for capability in (node for kind in body["types"] if runs for node in graph.capabilities(kind)[0]):
            skill = graph.node("skill", name, text=name)
            graph.written(runs, skill, graph.edge(skill, "skill_of", capability.id))


def quoting(graph: KnowledgeGraph, run_ids: Sequence[str], memory_ids: Sequence[str]) -> list[str]:
    """Nodes that may have put some runs' or facts' text into later prompts, without being derived from them."""
    said = [name for run_id in run_ids for name in graph.said_by(run_id, *SUPPORT)]
    met = select(nodes.id).where(nodes.kind.in_(["columns", "site"]))
    found = [name for name in set(said) if graph.connection.scalar(met.filter_by(id=name))]
    return found + _lessons_shown(graph, memory_ids)


def _lessons_shown(graph: KnowledgeGraph, ids: Sequence[str]) -> list[str]:
    """The lessons, of any subject, whose teacher was shown one of these facts."""
    lessons = select(nodes.id).filter_by(namespace=graph.namespace)
    queries = (lessons.where(cast(nodes.body, String).contains(f'"{fact}"')) for fact in filter(FACT_ID.fullmatch, ids))
    return [name for query in queries for name in graph.connection.scalars(query)]


def _forget(graph: KnowledgeGraph, ids: Sequence[str]) -> None:
    """A lesson goes with any run that it was made from, and with any fact that its teacher was shown."""
    going = [*ids, *derived(graph.connection, ids)]
    erase(graph.connection, ids, [*filter(GRAPH_ID.fullmatch, going), *_lessons_shown(graph, going)])

"""The knowledge graph as a learner. Its traces are memory's experiences, and it takes over recalling them."""

from collections.abc import Sequence

from evomagentic.backends.storage.home import Home
from evomagentic.core.episode import LogEvent
from evomagentic.core.learner import Advice, Learner, Situation, Store, Workshop
from evomagentic.core.settings import Settings
from evomagentic.memory.advice import TokenBudget
from evomagentic.memory.knowledge.bandits import SEARCHES, choose_search
from evomagentic.memory.knowledge.corrections import Corrector
from evomagentic.memory.knowledge.lessons import Lessons, on_environment
from evomagentic.memory.knowledge.recording import link_skills, record
from evomagentic.memory.knowledge.store import KnowledgeGraph
from evomagentic.memory.learner import Memory


class KnowledgeLearner(Learner):
    """Enters runs into the graph, has the teacher correct failures, and recalls its lessons."""

    name = "graph"

    def __init__(self, home: Home, memory: Memory, settings: Settings, ways: Sequence[str], exploring: bool) -> None:
        """`ways` are the keys of `SEARCHES` that its bandit may choose from."""
        self._explore = settings.explore if exploring else 0
        self._home = home
        self._memory = memory
        self._settings = settings
        self._ways = ways

    def recall(self, situation: Situation) -> Sequence[Advice]:
        if situation.mode == "off":
            return []
        graph, budget = _graph(situation.store), TokenBudget(self._settings.recall_tokens)
        recall = self._memory.recall_for(situation)
        lessons = Lessons.of(graph, situation, recall.hold)
        if graph.subject is not None:
            operators = Lessons.of(KnowledgeGraph(graph.connection, graph.namespace, None), situation, recall.hold)
            lessons = lessons.with_the_operators(operators, situation)
        pays = self._memory.pays(recall, situation)
        ranked = recall.experiences() if pays else []
        if "memory" not in self._settings.learning:
            ranked = [experience for experience in ranked if experience.type in recall.types or situation.query]
        met = on_environment(graph, situation, budget) if pays else []
        if not (lessons or ranked or met):
            return []
        kinds = SEARCHES[choose_search(situation, self._ways, self._explore, self._settings.seed)]
        ranked = ranked if "memory" in kinds else []
        # A correction's author is suggested until the team has had a success of its own.
        suggest = not any(experience.account.good and experience.confirmed for experience in ranked)
        taught = lessons.advice(situation, budget, suggest) + met if "graph" in kinds else []
        return taught + (self._memory.presented(ranked, recall, situation, budget) if ranked else [])

    def learn(self, event: LogEvent, store: Store) -> None:
        record(_graph(store), event)

    def study(self, store: Store, workshop: Workshop) -> None:
        link_skills(graph := _graph(store))
        store.connection.commit()
        if any("graph" in SEARCHES[way] for way in self._ways):
            Corrector(graph, self._home, workshop, patient=self._settings.learn == "auto").correct_one()


def _graph(store: Store) -> KnowledgeGraph:
    return KnowledgeGraph(store.connection, store.namespace, store.subject)

"""Build the built-in learners, and the learning service with those that the settings turn on."""

from collections.abc import Sequence
from typing import Any, TypedDict, Unpack

from evomagentic.backends.embeddings import SentenceEmbedder
from evomagentic.backends.index.search import Index
from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.log import Log
from evomagentic.core.errors import InputError
from evomagentic.core.learner import Learner
from evomagentic.core.settings import LEARNERS, Settings
from evomagentic.learning.known_rules import StandingRules
from evomagentic.learning.service import LearningService
from evomagentic.memory.knowledge.bandits import SEARCHES
from evomagentic.memory.knowledge.learner import KnowledgeLearner
from evomagentic.memory.learner import Memory
from evomagentic.memory.task_types import TaskTypes
from evomagentic.policy import auto
from evomagentic.policy.learner import Policy
from evomagentic.policy.requests import RequestPolicy
from evomagentic.policy.rewards import Rewards
from evomagentic.skills.learner import Skills
from evomagentic.skills.read_ahead.learner import ReadAhead

_NEEDED_BY = {
    RequestPolicy.name: {"policy"},
    Rewards.name: {"policy", "graph"},
    Memory.name: {"graph"},
    ReadAhead.name: {"skills"},
}
_RESERVED = (*LEARNERS, *_NEEDED_BY, TaskTypes.name, StandingRules.name)


class Variation(TypedDict, total=False):
    memory: type[Memory]
    searches: Sequence[str]
    exploring: bool


def index_of(home: Home, settings: Settings, waits: bool = True) -> Index:
    url = settings.chroma_url.get_secret_value() if settings.chroma_url else None
    return Index(home, SentenceEmbedder(settings.embeddings), url, waits)


def skills_of(home: Home, settings: Settings) -> Skills:
    return Skills(home, index_of(home, settings), settings)


def policy_of(home: Home, settings: Settings, waits: bool = True) -> Policy:
    return Policy(home, SentenceEmbedder(settings.embeddings), settings, waits)


def _built_in(
    home: Home,
    settings: Settings,
    memory: type[Memory] = Memory,
    searches: Sequence[str] = tuple(SEARCHES),
    exploring: bool = False,
    waits: bool = True,
) -> list[Learner]:
    """Build every built-in learner, in teaching order: the knowledge graph refers to memory's experiences."""
    index = index_of(home, settings, waits)
    remembering = memory(index, settings)
    graph = KnowledgeLearner(home, remembering, settings, searches, exploring)
    return [
        Rewards(),
        remembering,
        Skills(home, index, settings),
        graph,
        policy_of(home, settings, waits),
        RequestPolicy(home, index.embedder, settings, waits),
        ReadAhead(home, settings.read_only),
    ]


def learning_of(
    home: Home, settings: Settings, own: Sequence[Any] = (), waits: bool = True, **variation: Unpack[Variation]
) -> LearningService:
    """Build the learning service. If any learner is on, it also classifies tasks by type.

    Args:
        home: Where runs and learning are stored.
        settings: `learn` chooses the built-in learners.
        own: The user's learners, or their classes.
        waits: If False, requests are matched by their words while the embedding model loads in the background.
        variation: Changes to the built-in learners, for an ablation or for `evolve`.
    """
    on = set(settings.learning)
    built_in = _built_in(home, settings, waits=waits, **variation)
    learners = [one for one in built_in if on & {one.name, *_NEEDED_BY.get(one.name, ())}]
    for given in own:
        learner = given() if isinstance(given, type) and issubclass(given, Learner) else given
        if not isinstance(learner, Learner):
            raise InputError(f"A learner is a subclass of evomagentic.Learner, and {given!r} is not.")
        if learner.name in (*_RESERVED, *(other.name for other in learners)):
            raise InputError(f"There is a learner named {learner.name} already. Give yours another `name`.")
        learners.append(learner)
    # A user's own learners come before the policy, and a look-up is made only if nobody takes the whole step.
    learners.sort(key=lambda learner: (isinstance(learner, ReadAhead), isinstance(learner, Policy)))
    if not learners:
        return LearningService(home, [StandingRules(home)])
    types = TaskTypes(index_of(home, settings, waits))
    selector = auto.select if settings.learn == "auto" else None
    return LearningService(home, [types, StandingRules(home), *learners], types.find, selector)


def catch_up(home: Home, settings: Settings, namespace: str) -> None:
    """Bring all built-in learners up to date with the log, even those that are off. Errors are raised, not logged."""
    log = Log(home.engine, namespace)
    for learner in (TaskTypes(index_of(home, settings)), *_built_in(home, settings)):
        if learner.overrides("learn"):
            log.teach(learner, batch=200)
    StandingRules(home).refreshed(namespace)

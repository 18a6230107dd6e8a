"""The built-in learners, and those that a graph's settings turn on."""

from collections.abc import Sequence
from typing import Any

from evomagentic.agents.learning import Learning
from evomagentic.backends.embeddings import SentenceEmbedder
from evomagentic.backends.index.search import Index
from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.log import Log
from evomagentic.core.errors import InputError
from evomagentic.core.learner import Learner
from evomagentic.core.settings import LEARNERS, Settings
from evomagentic.memory.learner import Memory
from evomagentic.memory.task_types import TaskTypes
from evomagentic.policy import auto
from evomagentic.policy.learner import Policy
from evomagentic.policy.rewards import Rewards
from evomagentic.skills.learner import Skills


def index_of(home: Home, settings: Settings) -> Index:
    return Index(home, SentenceEmbedder(settings.embeddings))


def skills_of(home: Home, settings: Settings) -> Skills:
    return Skills(home, index_of(home, settings), settings)


def policy_of(home: Home, settings: Settings) -> Policy:
    return Policy(home, SentenceEmbedder(settings.embeddings), settings)


def learning_of(home: Home, settings: Settings, own: Sequence[Any] = ()) -> Learning:
    """`own` are learners or their classes. With any learner on, tasks get types."""
    index = index_of(home, settings)
    built_in = [Memory(index, settings), skills_of(home, settings), policy_of(home, settings)]
    learners = [learner for learner in built_in if learner.name in settings.learning]
    for given in own:
        learner = given() if isinstance(given, type) and issubclass(given, Learner) else given
        if not isinstance(learner, Learner):
            raise InputError(f"A learner is a subclass of evomagentic.Learner, and {given!r} is not.")
        reserved = learner.name in (*LEARNERS, TaskTypes.name, Rewards.name) and not isinstance(learner, Memory)
        if reserved or learner.name in (other.name for other in learners):
            raise InputError(f"There is a learner named {learner.name} already. Give yours another `name`.")
        learners.append(learner)
    types = TaskTypes(index)
    if not learners:
        return Learning()
    rewards = [Rewards()] if "policy" in settings.learning else []
    return Learning([types, *rewards, *learners], types.find, auto.select if settings.learn == "auto" else None)


def catch_up(home: Home, settings: Settings, namespace: str) -> None:
    """Bring the built-in learners up to date with the log, whichever of them are on. Unlike a run, this may fail."""
    index, log = index_of(home, settings), Log(home.engine, namespace)
    for learner in (TaskTypes(index), Rewards(), Memory(index, settings), skills_of(home, settings)):
        log.teach(learner, batch=200)

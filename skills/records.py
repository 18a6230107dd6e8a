"""The part of the skill library that follows the log. With no index and no model, it is quick to import."""

from sqlalchemy import update

from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.tables import skill_uses
from evomagentic.core.episode import LogEvent
from evomagentic.core.learner import Learner, Store
from evomagentic.skills.examples import Examples, is_routed
from evomagentic.skills.library import Library

NOT_PICKED = "a model found that it asks for something else"
MISROUTED = "a model picked it for this request, and the critic rejected the answer"


class SkillRecords(Learner):
    """Keeps the examples that skills are made from, and the outcomes of their uses."""

    name = "skills"

    def __init__(self, home: Home) -> None:
        self._home = home

    def library(self, store: Store) -> Library:
        return Library(store.connection, store.namespace)

    def learn(self, event: LogEvent, store: Store) -> None:
        library, episode = self.library(store), event.episode
        Examples(store, self._home).apply(event)
        if episode and is_routed(episode) and not episode.used.skill:
            # The fault is the route's, and the skill keeps its standing for the wordings that it knows.
            picked = update(skill_uses).filter_by(run_id=episode.run_id, kind="answered")
            store.connection.execute(picked.values(kind="declined", text=MISROUTED))
        library.uses.apply(event)
        if event.forgotten:
            library.forget(event.forgotten)

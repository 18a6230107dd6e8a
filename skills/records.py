"""Update the skills' records from the log. This needs no search index and no model, so commands use it directly."""

from functools import cached_property
from typing import TYPE_CHECKING

from sqlalchemy import update

from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.tables import skill_uses
from evomagentic.core.episode import LogEvent
from evomagentic.core.learner import Learner, Store
from evomagentic.skills.checkouts import Checkouts
from evomagentic.skills.examples import Examples, is_routed
from evomagentic.skills.library import LEARNER, Library

if TYPE_CHECKING:
    from evomagentic.skills.tool_records import ToolRecords

NOT_PICKED = "a model found that it asks for something else"
"""The reason stored when a model was offered a skill for a new wording, and did not pick it."""
MISROUTED = "a model picked it for this request, and the critic rejected the answer"


class SkillRecords(Learner):
    """Keeps the runs that skills are made from, tries skills on each new run, and notes how their uses turned out."""

    name = LEARNER

    def __init__(self, home: Home, trust: bool = False) -> None:
        self._home, self._trust = home, trust

    @cached_property
    def tool_records(self) -> "ToolRecords":
        """Imported on first use, since the import would add a tenth to the time that `skills run` takes."""
        from evomagentic.skills.tool_records import ToolRecords

        return ToolRecords(self._home)

    def library(self, store: Store) -> Library:
        return Library(store.connection, store.namespace, self._trust)

    def checkouts(self, store: Store) -> Checkouts:
        return Checkouts(self._home, self.library(store))

    def learn(self, event: LogEvent, store: Store) -> None:
        library, episode = self.library(store), event.episode
        Examples(store, self._home).apply(event)
        if episode and is_routed(episode) and not episode.used.skill:
            # The model picked the wrong skill, so the rejection does not count against the skill.
            picked = update(skill_uses).filter_by(run_id=episode.run_id, kind="answered")
            store.connection.execute(picked.values(kind="declined", text=MISROUTED))
        if event.forgotten:
            library.forget(event.forgotten)
        if event.forgotten or (episode and not episode.attachments):
            self.tool_records.learn(event, library)
        library.uses.apply(event)

"""`approve_skill`, and the opened skill library that it shares with the `skills` commands."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from evomagentic.backends.sandbox.workshop import SandboxWorkshop
from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.log import Log
from evomagentic.core.budget import BudgetMeter
from evomagentic.core.settings import Settings
from evomagentic.learning.outcomes import homes_in_use
from evomagentic.skills.approval import approve, find
from evomagentic.skills.checkouts import Checkouts
from evomagentic.skills.importing import Importer
from evomagentic.skills.library import CALLS_TOOLS, Library
from evomagentic.skills.records import SkillRecords
from evomagentic.skills.redrafting import redrafting_lock
from evomagentic.skills.review import SkillSummary, summary_of


def approve_skill(
    name: str, *, version: int | None = None, overrule: Sequence[str] = (), settings: Settings | None = None
) -> SkillSummary:
    """Let a skill that calls your tools serve requests with no model, or resume one that is paused.

    The approval is for the skill's current version, under today's instructions and tools, and holds in every process
    that uses the home. Read `evomagentic skills review NAME` first.

    Args:
        name: The skill's name or id.
        version: The version that you reviewed. If the skill has moved on, nothing is approved.
        overrule: The ids of runs that contradict the skill, where you have found that the skill is right.
        settings: Name the home, the namespace and the subject. By default, those of the latest graph or middleware
            that this process has made, or else those of the environment.

    Returns:
        The skill's name, version and state.

    Raises:
        InputError: There is no such skill, it is a draft or is retired, or a run contradicts it.

    Example:
        >>> approve_skill("refund", settings=Settings(namespace="shop")).state
        'serving'
    """
    settings = settings or next(reversed(homes_in_use.values()), None) or Settings()
    with opened_library(settings, logging.getLogger("evomagentic").info) as library:
        entry = approve(
            library,
            find(library, name, settings.subject),
            version,
            [overrule] if isinstance(overrule, str) else overrule,
        )
        library.connection.commit()
        Checkouts(Home.of(settings), library).write(entry.id)
        return summary_of(library, entry)


@contextmanager
def opened_library(settings: Settings, say: Callable[[str], None], to_change: bool = True) -> Iterator[Library]:
    """Open the namespace's skills, up to date with every run, label and folder edit so far. No model is called.

    With `to_change`, wait for any process that is drafting skills, and block new versions until the library is closed.
    """
    home = Home.of(settings)
    records, workshop = SkillRecords(home, settings.trust_skills), SandboxWorkshop(BudgetMeter(settings), say)
    Log(home.engine, settings.namespace).teach(records, batch=200)
    with home.engine.connect() as connection:
        library = Library(connection, settings.namespace, settings.trust_skills)
        records.tool_records.redraft(library, workshop, seconds=-1 if to_change else 0)
        with redrafting_lock(home, library, seconds=-1 if to_change else 0) as free:
            for entry in library.where(CALLS_TOOLS) if free else ():
                Importer(home, library, entry.subject, workshop).take_edit(entry)
            yield library

"""Spot-check trusted skills by having the team solve one task in 20 again, since no critic reviews their answers."""

from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.log import Log
from evomagentic.backends.storage.tables import skill_uses
from evomagentic.core.learner import Store, Workshop
from evomagentic.skills.library import Entry, Library
from evomagentic.skills.skill import same_answer

ONE_IN = 20


def is_due(library: Library, entry: Entry) -> bool:
    """Whether the skill's next answer is to be checked. A skill that makes files is not: the user looks at those."""
    return not entry.skill.preconditions.makes and library.uses.counts(entry.id)["answered"] % ONE_IN == ONE_IN - 1


def audit(library: Library, home: Home, store: Store, workshop: Workshop) -> None:
    """Check at most one answer that is due. One that a user has labelled in the meantime is skipped."""
    for use in library.uses.where(skill_uses.c.audit == "due"):
        event, entry = Log(home.engine, store.namespace).standing(use.run_id), library.get(use.skill)
        if not (entry and event and event.episode) or event.subject != store.subject:
            continue
        # Marked first, so that a task that the team cannot finish is not tried after every run.
        library.uses.audited(use, None if use.good is not None else "undecided")
        library.connection.commit()
        paths = home.attachments(event.episode.folder, event.episode.attachments)
        if use.good is not None or not all(path.is_file() and not path.is_symlink() for path in paths):
            continue
        if (answer := workshop.solve(event.episode.task, paths)) is not None:
            agrees = same_answer(use.text, answer)
            library.uses.audited(use, "agreed" if agrees else "disagreed")
            library.connection.commit()
            if not agrees:
                workshop.say(f"The team disagrees with {entry.skill.name} on run {use.run_id}, so it is on probation.")
        return

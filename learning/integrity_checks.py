"""The checks of `doctor` on a home's database and search index. Each repairs what it can, and returns a summary."""

import tempfile

from sqlalchemy import select

from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.tables import FORMAT, events, runs
from evomagentic.core.errors import OutageError
from evomagentic.core.result import FINAL
from evomagentic.core.settings import Settings
from evomagentic.learning.learners import catch_up, index_of


def examine_database(home: Home, settings: Settings) -> str:
    """Check the database and the disk, and catch up any learner that a crash left behind the log."""
    if damage := home.database.damage():
        raise OutageError(f"{home.database.name} is damaged ({damage}). Restore it, or use another home.")
    home.local.mkdir(mode=0o700, parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=home.local).close()  # Fails on a full or read-only disk.
    with home.engine.connect() as connection:
        namespaces = connection.scalars(select(events.c.namespace).distinct()).all()
        logged = select(events.c.number).where(events.c.about == runs.c.id).exists()
        unlogged = connection.scalars(select(runs.c.id).where(runs.c.status.in_(FINAL), ~logged)).all()
    for namespace in () if settings.frozen else namespaces:
        catch_up(home, settings, namespace)
    older = f". {len(unlogged):,} finished runs have no episode until they get feedback" if unlogged else ""
    return f"{home.database.name}, format {FORMAT}{older}"


def examine_index(home: Home, settings: Settings) -> str:
    shelves, mended = index_of(home, settings).mend()
    return f"{mended:,} of {shelves:,} parts had to be copied again from the database" if mended else "whole"

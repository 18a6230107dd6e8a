"""Remove a memory, a run or a subject from a home, with all that was made from it."""

from collections.abc import Sequence

from pydantic import BaseModel

from evomagentic.backends.storage.erasure import erase_recollections, erase_runs, scrub
from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.log import Log
from evomagentic.core.errors import InputError, NoSuchRunError
from evomagentic.core.settings import Settings
from evomagentic.graph.learners import catch_up, index_of
from evomagentic.memory import experiences, facts, task_types
from evomagentic.memory.catalogue import Catalogue


class Forgotten(BaseModel, frozen=True):
    runs: list[str] = []
    memories: list[str] = []
    """Those that went, and those that lost a run and go on with their others."""
    shown_to: list[str] = []
    """Later runs that recalled one of them. What their models wrote is their own, and stays."""


class Forgetting:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._namespace = settings.namespace
        self._home = Home(settings.home)
        self._index = index_of(self._home, settings)
        self._log = Log(self._home.engine, settings.namespace)
        catch_up(self._home, settings, settings.namespace)

    def named(self, prefix: str) -> Forgotten:
        """An experience's text is that of its runs, so they go with it. A correction's run stays, without the note."""
        with self._home.engine.connect() as connection:
            entry = Catalogue(connection, self._index, self._namespace, self._settings.subject).find(prefix)
        try:
            run = self._home.runs.find(prefix, self._namespace)
        except NoSuchRunError:
            run = None
        if run and self._settings.subject not in (None, run.subject):
            run = None
        if run and entry:
            raise InputError(f"A run and a memory both start with {prefix}. Give more of the id.")
        if run:
            return self._erase(run.subject, runs=[run.id])
        if entry is None:
            raise InputError(
                f"There is no memory or run {prefix!r} in the namespace {self._namespace}. "
                "See `evomagentic memory list`, and check --home and --subject."
            )
        if entry.kind == "experience":
            return self._erase(entry.subject, runs=entry.runs)
        if entry.kind == "correction":
            return self._erase(entry.subject, corrections=[(entry.id, entry.runs[0])])
        return self._erase(entry.subject, stated=[entry.id])

    def subject(self, subject: str) -> Forgotten:
        runs = self._home.runs.of_subject(self._namespace, subject)
        stated = sorted(set(self._log.of_subject(subject)) - set(runs))
        if not runs and not stated:
            raise InputError(f"The namespace {self._namespace} holds nothing of the subject {subject!r}.")
        return self._erase(subject, runs, stated)

    def _erase(
        self,
        subject: str | None,
        runs: Sequence[str] = (),
        stated: Sequence[str] = (),
        corrections: Sequence[tuple[str, str]] = (),
    ) -> Forgotten:
        home, namespace = self._home, self._namespace
        for run in (home.runs.find(run_id) for run_id in runs):
            if run.thread_id and home.is_held(run.thread_id):
                raise InputError(f"Another process is working on run {run.id}. Stop it first, or let it finish.")
        with home.engine.connect() as connection:
            catalogue = Catalogue(connection, self._index, namespace, None)
            derived = [name for run_id in runs for name in catalogue.from_run(run_id)]
        memories = list(dict.fromkeys([*derived, *stated, *(name for name, _ in corrections)]))
        shown_to = [run_id for run_id in erase_recollections(home, namespace, memories) if run_id not in runs]
        self._log.erase([*runs, *stated], corrections)
        catch_up(home, self._settings, namespace)
        of_runs = [task_types.shelf(namespace), experiences.shelf(namespace, subject)] if runs else []
        self._index.discard([*of_runs, *facts.shelves(namespace, subject)])
        erase_runs(home, namespace, runs)
        scrub(home)
        return Forgotten(runs=list(runs), memories=memories, shown_to=shown_to)

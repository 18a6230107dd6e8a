"""Remove a memory, a run or a subject from a home, with all that was made from it."""

from collections.abc import Sequence

from pydantic import BaseModel
from sqlalchemy import delete, select

from evomagentic.backends.storage.choices import Choices
from evomagentic.backends.storage.derivations import derived
from evomagentic.backends.storage.erasure import erase_instructions, erase_recollections, erase_runs, learned_from
from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.learner_store import LearnerStore
from evomagentic.backends.storage.log import Log, Note
from evomagentic.backends.storage.runs import StoredRun
from evomagentic.backends.storage.tables import skill_attempts, skills
from evomagentic.backends.storage.traces import Traces
from evomagentic.core.context import UNNAMED
from evomagentic.core.errors import InputError, NoSuchRunError
from evomagentic.core.settings import Settings
from evomagentic.learning.learners import catch_up, index_of, policy_of, skills_of
from evomagentic.learning.recording import store_queued
from evomagentic.memory import confirmed, experiences, facts, task_types
from evomagentic.memory.catalogue import Catalogue
from evomagentic.memory.knowledge.recording import quoting
from evomagentic.memory.knowledge.store import KnowledgeGraph
from evomagentic.policy.decisions import POLICY
from evomagentic.skills import library
from evomagentic.skills.read_ahead.learner import ReadAhead


class Forgotten(BaseModel, frozen=True):
    """The ids of what was erased."""

    runs: list[str] = []
    memories: list[str] = []
    """The memories that were deleted, and those that only lost one of their runs."""
    shown_to: list[str] = []
    """Later runs that recalled one of the memories. What the model wrote in those runs is not erased."""


class Forgetting:
    """Erases from one namespace, by an id (`named`) or by a `subject`."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._namespace = settings.namespace
        self._home = Home.of(settings)
        self._index = index_of(self._home, settings)
        self._log = Log(self._home.engine, settings.namespace)
        store_queued(self._home)
        catch_up(self._home, settings, settings.namespace)

    def named(self, prefix: str) -> Forgotten:
        """Erase the memory or run whose id starts with `prefix`.

        An experience quotes its runs, so they are erased with it. Erasing a correction leaves its run, without the
        note.
        """
        with self._home.engine.connect() as connection:
            entry = Catalogue(connection, self._index, self._namespace, self._settings.subject).find(prefix)
        run = self._run(prefix) or self._log.standing(prefix)
        if run and self._settings.subject not in (None, run.subject):
            run = None
        if run and entry:
            raise InputError(f"A run and a memory both start with {prefix}. Give more of the id.")
        if isinstance(run, StoredRun):
            return self._erase(run.subject, runs=[one.id for one in (run, *self._home.runs.within(run))])
        if run:
            return self._erase(run.subject, runs=[prefix])
        if entry is None:
            raise self._nothing(
                f"There is no memory or run {prefix!r} in the namespace {self._namespace}. "
                "See `evomagentic memory list`, and check --home and --subject."
            )
        if entry.kind == "experience":
            return self._erase(entry.subject, runs=entry.runs)
        if entry.kind == "correction":
            return self._erase(entry.subject, corrections=[Note(entry.id, entry.runs[0], entry.text)])
        return self._erase(entry.subject, stated=[entry.id])

    def subject(self, subject: str) -> Forgotten:
        """Erase all of a subject's runs, memories and skills."""
        logged = self._log.of_subject(subject)
        taught, known = learned_from(self._home, self._namespace, subject)
        stated = sorted({*known, *(name for name in logged if not self._log.standing(name))})
        runs = sorted({*self._home.runs.of_subject(self._namespace, subject), *logged, *taught} - set(stated))
        with self._home.engine.connect() as connection:
            stated += connection.scalars(select(skills.c.id).filter_by(namespace=self._namespace, subject=subject))
        if not runs and not stated:
            raise self._nothing(
                f"The namespace {self._namespace} holds nothing of the subject {subject!r}.{self._hint(subject)}"
            )
        with self._home.engine.begin() as connection:
            connection.execute(delete(skill_attempts).filter_by(namespace=self._namespace, subject=subject))
        return self._erase(subject, runs, stated, whole=True)

    def _hint(self, subject: str) -> str:
        """Suggest `user_id=ann` or `thread_id=ann` to an operator who asked for `ann`, if runs are stored under it."""
        others = [start + subject for start in UNNAMED if self._home.runs.of_subject(self._namespace, start + subject)]
        return f" It does hold runs of --subject {others[0]}." if others else ""

    def _erase(
        self,
        subject: str | None,
        runs: Sequence[str] = (),
        stated: Sequence[str] = (),
        corrections: Sequence[Note] = (),
        whole: bool = False,
    ) -> Forgotten:
        """Erase from the log late, so that a call which is interrupted before then can be repeated with the same id."""
        home, namespace = self._home, self._namespace
        for run in filter(None, map(self._run, runs)):
            if run.thread_id and home.is_held(run.thread_id):
                raise InputError(f"Another process is working on run {run.id}. Stop it first, or let it finish.")
        with home.engine.connect() as connection:
            memories = list(dict.fromkeys([*derived(connection, runs), *stated, *(note.id for note in corrections)]))
            quoted = quoting(KnowledgeGraph(connection, namespace, subject), runs, memories)
            store = LearnerStore(connection, "skills", namespace, subject)
            learner = skills_of(home, self._settings)
            made = learner.library(store).where(skills.c.id.in_(memories))
            if kept := [e.skill.name for e in made if e.protected and not e.deprecated and e.id not in stated]:
                raise InputError(
                    f"The skill {kept[0]} was made from this and would be erased too, but it is pinned or edited. "
                    f"Copy what you want to keep, run `evomagentic skills deprecate {kept[0]}`, and try again."
                )
            for entry in made:
                learner.checkouts(store).remove(entry)
        shown_to = [
            run_id for run_id in erase_recollections(home, namespace, [*memories, *quoted]) if run_id not in runs
        ]
        erase_instructions(home, namespace, shown_to, memories)
        erase_runs(home, namespace, runs)
        with home.engine.connect() as connection:
            routed = any(Choices(connection, namespace).of_run(run_id, POLICY) for run_id in runs)
        if not whole:
            with home.engine.begin() as connection:
                Traces(connection, namespace).forget(runs)
        self._log.erase([*runs, *stated], corrections, subject if whole else None)
        catch_up(home, self._settings, namespace)
        ReadAhead(home, self._settings.read_only).update(namespace)
        if routed:
            # The policy was trained on the erased text. It is trained again when it is next needed.
            with (checkpoints := policy_of(home, self._settings).training.checkpoints(namespace)).held():
                checkpoints.remove()
        of_runs = (
            [task_types.shelf(namespace), confirmed.shelf(namespace), experiences.shelf(namespace, subject)]
            if runs
            else []
        )
        of_facts = {*facts.shelves(namespace, subject), *facts.shelves(namespace, None)}
        self._index.discard([*of_runs, *of_facts, *library.shelves(namespace, subject)])
        with home.engine.connect() as connection:
            # The folders of other skills list the runs that tried them.
            store = LearnerStore(connection, "skills", namespace, subject)
            for entry in learner.library(store).tried_by(subject):
                learner.checkouts(store).write(entry.id)
        self._scrub()
        return Forgotten(runs=list(runs), memories=memories, shown_to=shown_to)

    def _run(self, prefix: str) -> StoredRun | None:
        try:
            return self._home.runs.find(prefix, self._namespace)
        except NoSuchRunError:
            return None

    def _nothing(self, message: str) -> InputError:
        """Make the error for an unknown id. Scrub first, since this may be the retry of an interrupted erasure."""
        self._scrub()
        return InputError(message)

    def _scrub(self) -> None:
        """Leave no copy of what was erased, in the texts that traces share or in the database's free pages."""
        with self._home.database.exclusive() as connection:
            Traces(connection, self._namespace).sweep()
        self._home.database.scrub()

"""Work out the state of each stored skill: draft, ready, serving, paused or retired.

A state is never stored. It follows from the skill's record and from what a person has decided, so a label that is
taken back also takes back the pause that it caused.
"""

from collections.abc import Collection
from functools import cached_property
from typing import Literal

from pydantic import BaseModel
from sqlalchemy import ColumnElement, Connection, exists, literal, select

from evomagentic.backends.storage.tables import (
    derivations,
    events,
    facts,
    runs,
    skill_evidence,
    skill_examples,
    skill_uses,
)
from evomagentic.backends.storage.traces import Traces
from evomagentic.core.episode import TaskTypeMatch
from evomagentic.core.trace import Trace
from evomagentic.skills.circumstances import Circumstances
from evomagentic.skills.skill import Skill
from evomagentic.skills.storage import CALLS_TOOLS, Entry, SkillStorage, shelves
from evomagentic.skills.trials import CONFIRMED_NEEDED, MATCHES_NEEDED, Contradiction
from evomagentic.skills.uses import TRUSTED_AFTER
from evomagentic.skills.wording import read

__all__ = ["CALLS_TOOLS", "LEARNER", "Entry", "Library", "Standing", "State", "shelves"]

State = Literal["draft", "ready", "serving", "paused", "retired"]

LEARNER = "skills"
_LATEST_RUNS = 30


class Standing(BaseModel, frozen=True):
    """A skill's state, and the reason for it in words."""

    state: State
    reason: str
    trusted: bool = False
    """Whether a skill that computes answers is past probation, so that no critic reviews them."""
    version: int | None = None
    """The version that serves."""
    against: Contradiction | None = None
    """The run that has paused it."""


class Library(SkillStorage):
    """One namespace's skills and their states. With `trust` (the setting `trust_skills`), a ready skill serves."""

    def __init__(self, connection: Connection, namespace: str, trust: bool = False) -> None:
        super().__init__(connection, namespace)
        self.trust = trust

    def is_serving(self, entry: Entry) -> bool:
        return self.standing(entry).state == "serving"

    def rivals(self, subject: str | None, old: Entry | None) -> list[Skill]:
        """The serving skills that a new one, or the next version of `old`, must not duplicate."""
        others = (entry for entry in self.open_to(subject, ~CALLS_TOOLS) if entry.id != (old and old.id))
        return [entry.skill for entry in others if self.is_serving(entry)]

    def confirmations(self, entry: Entry) -> int:
        """How many confirmed answers of the current version count towards ending its probation."""
        return self.uses.confirmations(entry.id, entry.since_use, entry.skill.head_start)

    def standing(self, entry: Entry) -> Standing:
        """The skill's state, as a person is shown it."""
        standing, known = self.standing_by_its_runs(entry), entry.circumstances(self.trust)
        if standing.state == "serving" and (changed := self.changed_run(entry, known)):
            return Standing(state="paused", reason=known.change_in(changed) or "")
        return standing

    def standing_by_its_runs(self, entry: Entry) -> Standing:
        """The skill's state, ignoring changes to the prompt. Serving checks those itself for each request."""
        if entry.deprecated:
            return Standing(state="retired", reason="a person has retired it")
        return self._of_a_tool_skill(entry) if entry.skill.tools else self._of_a_computing_skill(entry)

    def _of_a_tool_skill(self, entry: Entry) -> Standing:
        support, against = self.trials.support(entry.id), self.trials.against(entry.id)
        ready = support.is_enough or entry.by_person or entry.approved == entry.version
        if self.trust and ready and not against:
            return Standing(state="serving", reason="it is ready, and skills are trusted", version=entry.version)
        if entry.approved and not (against := self.trials.against(entry.id, approved=True)):
            waits = f", and version {entry.version} waits for approval" if entry.approved != entry.version else ""
            reason = f"version {entry.approved} is approved{waits}"
            return Standing(state="serving", reason=reason, version=entry.approved)
        if against:
            state: State = "paused" if ready or entry.approved else "draft"
            return Standing(state=state, reason=str(against[0]), against=against[0])
        if ready:
            return Standing(state="ready", reason="it waits for approval")
        reason = (
            f"it has matched the agent on {support.matched} requests, and needs "
            f"{CONFIRMED_NEEDED - support.confirmed} more confirmed, or {MATCHES_NEEDED - support.matched} more in all"
        )
        return Standing(state="draft", reason=reason)

    def _of_a_computing_skill(self, entry: Entry) -> Standing:
        """A correction of its type of task pauses a learned skill, and puts an edited or pinned one on probation."""
        for use in self.uses.marked_wrong(entry.id, entry.since_use, limit=1):
            reason = f"its answer in run {use.run_id} was marked as wrong"
            return Standing(state="paused", reason=reason, against=Contradiction(use.run_id, "wrong"))
        tests = select(derivations.c.run_id).filter_by(made=entry.id)
        judged = select(events.c.about).where(events.c.about.in_(tests), events.c.number > entry.since_event)
        wrong = select(runs.c.id).where(runs.c.id.in_(judged), runs.c.result["correct"].as_boolean().is_(False))
        if run_id := self.connection.scalar(wrong.limit(1)):
            reason = f"run {run_id}, which is one of its tests, was marked as wrong"
            return Standing(state="paused", reason=reason, against=Contradiction(run_id, "wrong"))
        if (corrected := self._was_corrected(entry)) and not entry.protected:
            return Standing(state="paused", reason="a user has corrected a task of its type")
        confirmed = 0 if corrected else self.confirmations(entry)
        trusted, probation = confirmed >= TRUSTED_AFTER, f"with {confirmed} of {TRUSTED_AFTER} confirmed answers"
        reason = "it is trusted" if trusted else f"it is on probation, {probation}"
        reason = reason if entry.skill.code else "it is guidance for the agents"
        return Standing(state="serving", reason=reason, trusted=trusted, version=entry.version)

    def changed_run(self, entry: Entry, known: Circumstances) -> Trace | None:
        """Return the latest run with the skill's tools, if its prompt or tools are not among the `known` ones.

        A difference is ignored if it concerns only one user, such as their role, or only requests of another kind.
        """
        for trace in self.latest_runs(entry) if known.prompts else ():
            if known.covers(trace):
                return None
            nearest = known.nearest(trace)
            own_facts = trace.subject and not entry.subject and self._has_facts(facts.c.subject == trace.subject)
            if own_facts or nearest.differs_only_by_user(trace):
                continue
            if nearest.changed_tools(trace) or read(entry.skill, trace.request) is not None:
                return trace
            is_note = (~facts.c.always, literal("\n".join(trace.instructions)).contains(facts.c.text))
            if nearest.new_sentences(trace) and not self._has_facts(*is_note):
                return trace
        return None

    def _has_facts(self, *conditions: ColumnElement[bool]) -> bool:
        return bool(self.connection.scalar(select(exists().where(facts.c.namespace == self.namespace, *conditions))))

    def latest_runs(self, entry: Entry) -> list[Trace]:
        """Recent runs of the app that the skill is for, the latest first."""
        open_to = (trace for trace in self._latest_runs if entry.subject in (None, trace.subject))
        return [trace for trace in open_to if any(tool.name in entry.skill.tools for tool in trace.tools)]

    @cached_property
    def _latest_runs(self) -> list[Trace]:
        query = select(skill_evidence.c.run_id).filter_by(namespace=self.namespace)
        run_ids = self.connection.scalars(query.order_by(skill_evidence.c.event.desc()).limit(_LATEST_RUNS)).all()
        traces = Traces(self.connection, self.namespace).many(run_ids)
        return sorted(traces, key=lambda trace: -trace.time.timestamp())

    def _was_corrected(self, entry: Entry) -> bool:
        """Whether the user has since corrected one of its answers, or a task of its type over files of its layout."""
        c = skill_examples.c
        query = select(c.run_id).filter_by(namespace=self.namespace, subject=entry.subject, corrects=True)
        query = query.where(c.type.in_(self.types(entry.skill.types)), c.event > entry.since_event)
        if not (corrections := self.connection.scalars(query).all()):
            return False
        tests = self.connection.scalars(select(derivations.c.run_id).filter_by(made=entry.id)).all()
        tested, corrected = self._layouts(tests), self._layouts(corrections)
        if not tested or len(corrected) < len(corrections):
            return True  # The runs were imported without their log, so their layouts cannot be compared.
        u = skill_uses.c
        answered = self.uses.where(u.run_id.in_(corrected), u.skill == entry.id, u.kind == "answered", limit=1)
        return bool(answered or set(tested.values()) & set(corrected.values()))

    def _layouts(self, run_ids: Collection[str]) -> dict[str, str]:
        """The layout of each run's attachments, by run id."""
        query = select(events.c.about, events.c.body["episode"]["typing"]).where(events.c.about.in_(run_ids))
        rows = self.connection.execute(query.where(events.c.kind == "episode"))
        return {run_id: TaskTypeMatch(**typing).layout for run_id, typing in rows}

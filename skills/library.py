"""Skills in SQL, and the state that each is in. A skill has numbered versions, and names the one that is in use."""

import itertools
import secrets
import time
from collections.abc import Collection, Sequence
from functools import cached_property, partial
from typing import Any, Literal

from pydantic import BaseModel
from sqlalchemy import ColumnElement, Connection, delete, exists, func, insert, literal, select, update

from evomagentic.backends.index.passages import shelf_of, shelve, unshelve
from evomagentic.backends.storage.derivations import derive, derived
from evomagentic.backends.storage.tables import (
    derivations,
    events,
    facts,
    runs,
    skill_evidence,
    skill_examples,
    skill_trials,
    skill_uses,
    skill_versions,
    skills,
)
from evomagentic.backends.storage.traces import Traces
from evomagentic.backends.storage.type_ids import aliases
from evomagentic.core.episode import SKILL_ID, TaskTypeMatch
from evomagentic.core.trace import Trace
from evomagentic.skills.circumstances import Circumstances
from evomagentic.skills.preconditions import up_to_date
from evomagentic.skills.skill import Case, Skill
from evomagentic.skills.trials import CONFIRMED_NEEDED, MATCHES_NEEDED, Contradiction, Trials
from evomagentic.skills.uses import TRUSTED_AFTER, Uses, confirmations
from evomagentic.skills.wording import read

State = Literal["draft", "ready", "serving", "paused", "retired"]

LEARNER = "skills"

CALLS_TOOLS = skills.c.calls_tools
"""A condition for `Library.where`."""

_LATEST_RUNS = 30


class Entry(BaseModel, frozen=True):
    id: str
    namespace: str
    subject: str | None
    version: int
    skill: Skill
    review: str
    by_person: bool
    pinned: bool
    deprecated: bool
    """A person has retired it."""
    since_use: int
    """Only later uses count towards its standing."""
    since_event: int
    """The log's last event when it passed the gate. A later correction puts it in doubt."""
    checked_out: str
    """The digest of its folder as it was last written."""
    refused: str
    """The digest of an edit that the gate rejected, which is not tried again."""
    approved: int | None = None
    """The version that a person has approved. A skill that calls none of the user's tools needs no approval."""
    tested_under: Circumstances | None = None
    """What the model was told in the runs that it reproduces. None until a skill from format 5 has been retested."""
    approved_under: Circumstances | None = None
    revision: int = 0
    """It changes whenever the skill or its state does, which tells other processes to read it again."""
    upgraded: bool = False
    """Its preconditions were stored by an earlier release, and have just been worked out again."""

    @property
    def protected(self) -> bool:
        return self.by_person or self.pinned

    @property
    def shared(self) -> bool:
        """Whether it serves all subjects. A learned skill that holds its tests, and so their text, does not."""
        return self.subject is None and (bool(self.skill.tools) or (self.by_person and not self.skill.types))

    def circumstances(self, trust: bool) -> Circumstances:
        """Those under which it may serve. `trust` is the setting `trust_skills`."""
        approved = self.approved_under or Circumstances()
        return approved | self.tested_under if trust and self.tested_under else approved


class Standing(BaseModel, frozen=True):
    state: State
    reason: str
    trusted: bool = False
    """The answers of a skill that computes them skip the critic."""
    version: int | None = None
    """The version that serves."""
    against: Contradiction | None = None
    """The run that has paused it."""


def shelves(namespace: str, subject: str | None) -> tuple[str, str]:
    """A subject's own, and the namespace's."""
    return shelf_of("skills", namespace, subject), shelf_of("shared skills", namespace)


class Library:
    """One namespace's skills. With `trust`, as under `trust_skills`, a skill that is ready serves."""

    def __init__(self, connection: Connection, namespace: str, trust: bool = False) -> None:
        self.connection = connection
        self.namespace = namespace
        self.trust = trust
        self.uses = Uses(connection)
        self.trials = Trials(connection)

    def where(self, *conditions: ColumnElement[bool]) -> list[Entry]:
        v = skill_versions.c
        query = select(skills, v.body, v.review, v.by_person).where(skills.c.namespace == self.namespace, *conditions)
        query = query.join(skill_versions, (v.skill == skills.c.id) & (v.version == skills.c.version))
        rows = self.connection.execute(query.order_by(skills.c.name)).mappings().all()
        entries = (Entry(**row, skill=row["body"]) for row in rows)
        pairs = ((one, up_to_date(one.skill, partial(self.cases, one))) for one in entries)
        return [one.model_copy(update={"skill": skill, "upgraded": skill is not one.skill}) for one, skill in pairs]

    def own(self, subject: str | None, *conditions: ColumnElement[bool]) -> list[Entry]:
        return self.where(skills.c.subject == subject, *conditions)

    def open_to(self, subject: str | None, *conditions: ColumnElement[bool]) -> list[Entry]:
        """A subject's own skills, and then the shared ones."""
        return [entry for entry in self.tried_by(subject, *conditions) if entry.subject == subject or entry.shared]

    def tried_by(self, subject: str | None, *conditions: ColumnElement[bool]) -> list[Entry]:
        """A subject's own skills, and all of the operator's, which `skills.lending` may let it use."""
        return self.own(subject, *conditions) + (self.own(None, *conditions) if subject else [])

    def get(self, skill_id: str) -> Entry | None:
        return next(iter(self.where(skills.c.id == skill_id)), None)

    def types(self, names: Collection[str]) -> set[str]:
        return {alias for name in names for alias in aliases(self.connection, self.namespace, name)}

    def cases(self, entry: Entry) -> list[Case]:
        stored = self.connection.scalar(select(skill_versions.c.cases).filter_by(skill=entry.id, version=entry.version))
        return [Case(**case) for case in stored or []]

    def versions(self, entry: Entry) -> list[dict[str, Any]]:
        v = skill_versions.c
        query = select(v.version, v.by_person, v.review, v.time).filter_by(skill=entry.id).order_by(v.version)
        return [dict(row) for row in self.connection.execute(query).mappings()]

    def version(self, entry: Entry, number: int) -> Skill:
        if number == entry.version:
            return entry.skill
        query = select(skill_versions.c.body).filter_by(skill=entry.id, version=number)
        return Skill.model_validate(self.connection.scalar(query))

    def standing(self, entry: Entry) -> Standing:
        """The skill's state, as a person is shown it."""
        standing, known = self.standing_by_its_runs(entry), entry.circumstances(self.trust)
        if standing.state == "serving" and (changed := self.changed_run(entry, known)):
            return Standing(state="paused", reason=known.change_in(changed) or "")
        return standing

    def standing_by_its_runs(self, entry: Entry) -> Standing:
        """As `standing`, but blind to a changed prompt, which serving checks for each request by itself."""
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
            return Standing(
                state="serving", reason=f"version {entry.approved} is approved{waits}", version=entry.approved
            )
        if against:
            state: State = "paused" if ready or entry.approved else "draft"
            return Standing(state=state, reason=str(against[0]), against=against[0])
        if ready:
            return Standing(state="ready", reason="it waits for approval")
        lacking = (
            f"{CONFIRMED_NEEDED - support.confirmed} more confirmed, or {MATCHES_NEEDED - support.matched} more in all"
        )
        return Standing(
            state="draft", reason=f"it has matched the agent on {support.matched} requests, and needs {lacking}"
        )

    def _of_a_computing_skill(self, entry: Entry) -> Standing:
        """A note on its type of task pauses a learned skill, and only costs a person's own skill its trust."""
        for use in self.uses.marked_wrong(entry.id, entry.since_use, limit=1):
            against = Contradiction(use.run_id, "wrong")
            return Standing(
                state="paused", reason=f"its answer in run {use.run_id} was marked as wrong", against=against
            )
        tests = select(derivations.c.run_id).filter_by(made=entry.id)
        judged = select(events.c.about).where(events.c.about.in_(tests), events.c.number > entry.since_event)
        wrong = select(runs.c.id).where(runs.c.id.in_(judged), runs.c.result["correct"].as_boolean().is_(False))
        if run_id := self.connection.scalar(wrong.limit(1)):
            reason = f"run {run_id}, which is one of its tests, was marked as wrong"
            return Standing(state="paused", reason=reason, against=Contradiction(run_id, "wrong"))
        if (corrected := self._corrected(entry)) and not entry.protected:
            return Standing(state="paused", reason="a user has corrected a task of its type")
        confirmed = (
            0 if corrected else confirmations(self.uses.telling(entry.id, entry.since_use), entry.skill.head_start)
        )
        trusted = confirmed >= TRUSTED_AFTER
        reason = (
            "it is trusted" if trusted else f"it is on probation, with {confirmed} of {TRUSTED_AFTER} confirmed answers"
        )
        reason = reason if entry.skill.code else "it is guidance for the agents"
        return Standing(state="serving", reason=reason, trusted=trusted, version=entry.version)

    def changed_run(self, entry: Entry, known: Circumstances) -> Trace | None:
        """The latest run with the skill's tools, if the model was told something new in it.

        Passed over is a difference that concerns one user, such as their role, or only requests of another kind.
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

    def _corrected(self, entry: Entry) -> bool:
        """Whether the user has since corrected one of its answers, or a task of its type over files of its layout."""
        c = skill_examples.c
        query = select(c.run_id).filter_by(namespace=self.namespace, subject=entry.subject, corrects=True)
        query = query.where(c.type.in_(self.types(entry.skill.types)), c.event > entry.since_event)
        if not (corrections := self.connection.scalars(query).all()):
            return False
        tests = self.connection.scalars(select(derivations.c.run_id).filter_by(made=entry.id)).all()
        tested, corrected = self._layouts(tests), self._layouts(corrections)
        if not tested or len(corrected) < len(corrections):
            return True  # They came with an import, which leaves the log behind.
        answered = {
            use.run_id
            for use in self.uses.where(skill_uses.c.run_id.in_(corrected))
            if use.skill == entry.id and use.kind == "answered"
        }
        return bool(answered or set(tested.values()) & set(corrected.values()))

    def _layouts(self, run_ids: Collection[str]) -> dict[str, str]:
        query = select(events.c.about, events.c.body["episode"]["typing"]).where(events.c.about.in_(run_ids))
        rows = self.connection.execute(query.where(events.c.kind == "episode"))
        return {run_id: TaskTypeMatch(**typing).layout for run_id, typing in rows}

    def add(self, subject: str | None, skill: Skill, cases: Sequence[Case], review: str, by_person: bool) -> Entry:
        """A name that is taken gets the first parameter's name or a number added."""
        rivals = (skills.c.subject == subject) | (skills.c.subject.is_(None) & CALLS_TOOLS & (not by_person))
        taken = set(self.connection.scalars(select(skills.c.name).filter_by(namespace=self.namespace).where(rivals)))
        by = [f"{skill.name}-by-{one.name.replace('_', '-')}" for one in skill.parameters[:1] if skill.tools]
        numbered = (f"{skill.name[:58].strip('-')}-{number}" for number in itertools.count(2))
        names = itertools.chain(
            [skill.name], (name for name in by if len(name) <= 64 and "--" not in f"{name}-"), numbered
        )
        skill = skill.model_copy(update={"name": next(name for name in names if name not in taken)})
        row = {
            "id": f"s{secrets.token_hex(6)[1:]}",
            "namespace": self.namespace,
            "subject": subject,
            "name": skill.name,
        }
        state = {"version": 0, "pinned": False, "deprecated": False, "checked_out": "", "refused": "", "revision": 0}
        state |= {"calls_tools": bool(skill.tools), "tested_under": {} if skill.tools else None}
        self.connection.execute(insert(skills).values(**row, **state, since_use=0, since_event=0))
        return self.refine(str(row["id"]), skill, cases, review, by_person)

    def refine(self, skill_id: str, skill: Skill, cases: Sequence[Case], review: str, by_person: bool) -> Entry:
        latest = self.connection.scalar(select(func.max(skill_versions.c.version)).filter_by(skill=skill_id)) or 0
        content = {"body": skill.model_dump(mode="json"), "cases": [case.model_dump(mode="json") for case in cases]}
        about = {
            "skill": skill_id,
            "version": latest + 1,
            "review": review,
            "by_person": by_person,
            "time": time.time(),
        }
        self.connection.execute(insert(skill_versions).values(**about, **content))
        for case in cases:
            if case.run_id:
                derive(self.connection, case.run_id, skill_id)
        return self.use_version(skill_id, latest + 1)

    def use_version(self, skill_id: str, version: int) -> Entry:
        """Make a version the current one. A skill that computes answers starts on probation."""
        event = self.connection.scalar(select(func.max(events.c.number))) or 0
        self.set(skill_id, version=version, since_use=self.uses.last_number(), since_event=event)
        entry = self.get(skill_id)
        assert entry is not None
        if entry.skill.tools:
            return entry  # It is found by its wordings, and not through the index.
        own, shared = shelves(self.namespace, entry.subject)
        unshelve(self.connection, own if entry.shared else shared, skill_id)
        texts = [entry.skill.description, *(case.task for case in self.cases(entry)[:1])]
        shelve(self.connection, shared if entry.shared else own, skill_id, *texts)
        return entry

    def is_unchanged(self, entry: Entry) -> bool:
        """Whether nobody has replaced, approved, pinned or retired the skill since it was read."""
        decided, now = {"version", "approved", "pinned", "deprecated"}, self.get(entry.id)
        return now is not None and now.model_dump(include=decided) == entry.model_dump(include=decided)

    def amend(self, entry: Entry, skill: Skill, version: int | None = None) -> None:
        """Rewrite a version in place, by default the current one. Its state and its record stay."""
        statement = update(skill_versions).filter_by(skill=entry.id, version=version or entry.version)
        self.connection.execute(statement.values(body=skill.model_dump(mode="json")))
        self.set(entry.id)

    def drop_versions(self, entry: Entry, keep: int) -> None:
        """Delete all but the latest `keep`, the one in use, the approved one and those that a person wrote."""
        v = skill_versions.c
        old = v.version <= max(row["version"] for row in self.versions(entry)) - keep
        unused = v.version.not_in([entry.version, entry.approved or 0])
        self.connection.execute(delete(skill_versions).filter_by(skill=entry.id, by_person=False).where(old, unused))

    def set(self, skill_id: str, **values: object) -> None:
        """Change a skill's row. With no values, it only tells other processes to read the skill again."""
        plain = {key: one.model_dump(mode="json") if isinstance(one, BaseModel) else one for key, one in values.items()}
        self.connection.execute(update(skills).filter_by(id=skill_id).values(**plain, revision=secrets.randbits(30)))

    def forget(self, ids: Collection[str]) -> None:
        """Delete skills by their ids, and those that hold one of these runs as a test."""
        for entry in self.where(skills.c.id.in_([*derived(self.connection, ids), *filter(SKILL_ID.fullmatch, ids)])):
            for shelf in shelves(self.namespace, entry.subject):
                unshelve(self.connection, shelf, entry.id)
            for table in (skill_versions, skill_uses, skill_trials):
                self.connection.execute(delete(table).filter_by(skill=entry.id))
            self.connection.execute(delete(skills).filter_by(id=entry.id))

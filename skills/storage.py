"""Store skills in SQL. A skill has numbered versions, one of which is current, and one of which may be approved."""

import itertools
import secrets
import time
from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

from pydantic import BaseModel
from sqlalchemy import ColumnElement, Connection, delete, func, insert, select, update

from evomagentic.backends.index.passages import shelf_of, shelve, unshelve
from evomagentic.backends.storage.derivations import derive, derived
from evomagentic.backends.storage.tables import (
    events,
    skill_trials,
    skill_uses,
    skill_versions,
    skills,
)
from evomagentic.backends.storage.type_ids import aliases
from evomagentic.core.episode import SKILL_ID
from evomagentic.skills.circumstances import Circumstances
from evomagentic.skills.preconditions import up_to_date
from evomagentic.skills.skill import Case, Skill
from evomagentic.skills.trials import Trials
from evomagentic.skills.uses import Uses

CALLS_TOOLS = skills.c.calls_tools
"""A condition for `SkillStorage.where`."""


class Entry(BaseModel, frozen=True):
    """A stored skill at its current version, with what people have decided about it."""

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
    """The number of the last use before this version. Only later uses count for or against it."""
    since_event: int
    """The log's last event when this version passed the gate. Only later corrections can pause it."""
    checked_out: str
    """The digest of its folder as it was last written."""
    refused: str
    """The digest of an edit that the gate rejected, so that the edit is not tested again."""
    approved: int | None = None
    """The version that a person has approved. A skill that calls none of the user's tools needs no approval."""
    tested_under: Circumstances | None = None
    """What the model was told in the runs that it reproduces. None until a skill from format 5 has been retested."""
    approved_under: Circumstances | None = None
    revision: int = 0
    """A random number that changes with the skill or its state, so that other processes read it again."""
    upgraded: bool = False
    """Whether `skill` has a profile of its files that the stored version, from an earlier release, lacks."""

    @property
    def protected(self) -> bool:
        """Whether a person wrote or pinned it, so that nothing automatic may rewrite it."""
        return self.by_person or self.pinned

    @property
    def shared(self) -> bool:
        """Whether it serves all subjects. A learned skill that computes answers does not: its tests are private."""
        return self.subject is None and (bool(self.skill.tools) or (self.by_person and not self.skill.types))

    def circumstances(self, trust: bool) -> Circumstances:
        """The prompts and earlier turns under which it may serve. `trust` is the setting `trust_skills`."""
        approved = self.approved_under or Circumstances()
        return approved | self.tested_under if trust and self.tested_under else approved


def shelves(namespace: str, subject: str | None) -> tuple[str, str]:
    """The names of the search index's shelves for a subject's own skills, and for the shared ones."""
    return shelf_of("skills", namespace, subject), shelf_of("shared skills", namespace)


class SkillStorage:
    """Reads and writes one namespace's skills. The caller commits."""

    def __init__(self, connection: Connection, namespace: str) -> None:
        self.connection = connection
        self.namespace = namespace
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
        """A subject's own skills, and all of the operator's, which `retrieval.lendable` may let it use."""
        return self.own(subject, *conditions) + (self.own(None, *conditions) if subject else [])

    def get(self, skill_id: str) -> Entry | None:
        return next(iter(self.where(skills.c.id == skill_id)), None)

    def types(self, names: Collection[str]) -> set[str]:
        """The ids of these types of task, and of the types that were merged with them."""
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

    def add(self, subject: str | None, skill: Skill, cases: Sequence[Case], review: str, by_person: bool) -> Entry:
        """Store a new skill. If its name is taken, the first parameter's name or a number is appended."""
        rivals = (skills.c.subject == subject) | (skills.c.subject.is_(None) & CALLS_TOOLS & (not by_person))
        taken = set(self.connection.scalars(select(skills.c.name).filter_by(namespace=self.namespace).where(rivals)))
        by = [f"{skill.name}-by-{one.name.replace('_', '-')}" for one in skill.parameters[:1] if skill.tools]
        numbered = (f"{skill.name[:58].strip('-')}-{number}" for number in itertools.count(2))
        names = itertools.chain(
            [skill.name], (name for name in by if len(name) <= 64 and "--" not in f"{name}-"), numbered
        )
        skill = skill.model_copy(update={"name": next(name for name in names if name not in taken)})
        skill_id = f"s{secrets.token_hex(6)[1:]}"
        row = insert(skills).values(id=skill_id, namespace=self.namespace, subject=subject, name=skill.name)
        row = row.values(calls_tools=bool(skill.tools), tested_under={} if skill.tools else None)
        row = row.values(version=0, revision=0, since_use=0, since_event=0)
        self.connection.execute(row.values(pinned=False, deprecated=False, checked_out="", refused=""))
        return self.refine(skill_id, skill, cases, review, by_person)

    def refine(self, skill_id: str, skill: Skill, cases: Sequence[Case], review: str, by_person: bool) -> Entry:
        """Store a skill's next version, and make it the current one."""
        latest = self.connection.scalar(select(func.max(skill_versions.c.version)).filter_by(skill=skill_id)) or 0
        content = {"body": skill.model_dump(mode="json"), "cases": [case.model_dump(mode="json") for case in cases]}
        row = insert(skill_versions).values(skill=skill_id, version=latest + 1, **content)
        self.connection.execute(row.values(review=review, by_person=by_person, time=time.time()))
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
        """Rewrite a version in place, by default the current one, without changing the skill's state or record."""
        statement = update(skill_versions).filter_by(skill=entry.id, version=version or entry.version)
        self.connection.execute(statement.values(body=skill.model_dump(mode="json")))
        self.set(entry.id)

    def drop_versions(self, entry: Entry, keep: int) -> None:
        """Delete old versions, except the latest `keep`, the current and approved ones, and a person's own."""
        v = skill_versions.c
        old = v.version <= max(row["version"] for row in self.versions(entry)) - keep
        unused = v.version.not_in([entry.version, entry.approved or 0])
        self.connection.execute(delete(skill_versions).filter_by(skill=entry.id, by_person=False).where(old, unused))

    def set(self, skill_id: str, **values: object) -> None:
        """Change a skill's row. With no values, it only tells other processes to read the skill again."""
        plain = {key: one.model_dump(mode="json") if isinstance(one, BaseModel) else one for key, one in values.items()}
        self.connection.execute(update(skills).filter_by(id=skill_id).values(**plain, revision=secrets.randbits(30)))

    def forget(self, ids: Collection[str]) -> None:
        """Delete the skills with these ids, and any skill that has a run with one of these ids as a test."""
        for entry in self.where(skills.c.id.in_([*derived(self.connection, ids), *filter(SKILL_ID.fullmatch, ids)])):
            for shelf in shelves(self.namespace, entry.subject):
                unshelve(self.connection, shelf, entry.id)
            for table in (skill_versions, skill_uses, skill_trials):
                self.connection.execute(delete(table).filter_by(skill=entry.id))
            self.connection.execute(delete(skills).filter_by(id=entry.id))

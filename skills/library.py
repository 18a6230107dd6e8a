"""Skills in SQL. A version is never changed; a skill names the one that is in use."""

import itertools
import secrets
import time
from collections.abc import Collection, Sequence
from functools import partial
from typing import Any, Literal

from pydantic import BaseModel
from sqlalchemy import ColumnElement, Connection, delete, func, insert, select, true, update

from evomagentic.backends.index.passages import shelf_of, shelve, unshelve
from evomagentic.backends.storage import tables
from evomagentic.backends.storage.derivations import derive, derived
from evomagentic.backends.storage.tables import derivations, events, skill_examples, skill_uses, skill_versions, skills
from evomagentic.backends.storage.type_ids import aliases
from evomagentic.core.episode import SKILL_ID, TaskTypeMatch
from evomagentic.skills.preconditions import up_to_date
from evomagentic.skills.skill import Case, Skill
from evomagentic.skills.uses import Uses, trusted, turned_bad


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
    """By a person."""
    since_use: int
    """Only later uses count towards its standing."""
    since_event: int
    """The log's last event when it passed the gate. A later correction puts it in doubt."""
    checked_out: str
    """The digest of its folder as it was last written."""
    refused: str
    """The digest of an edit that the gate rejected, which is not tried again."""

    @property
    def protected(self) -> bool:
        return self.by_person or self.pinned

    @property
    def shared(self) -> bool:
        """A learned skill's tests are its subject's text. Only what the operator brings in for no subject is shared."""
        return self.subject is None and self.by_person and not self.skill.types


class Standing(BaseModel, frozen=True):
    status: Literal["active", "suspended", "deprecated"]
    trusted: bool


def shelves(namespace: str, subject: str | None) -> tuple[str, str]:
    """A subject's own, and the namespace's."""
    return shelf_of("skills", namespace, subject), shelf_of("shared skills", namespace)


class Library:
    """One namespace's skills. `procedures` says whether it shows those that call tools, or the rest; None is both."""

    def __init__(self, connection: Connection, namespace: str, procedures: bool | None = False) -> None:
        calls_tools = skills.c.id.in_(select(tables.procedures.c.skill))
        self._kind = true() if procedures is None else calls_tools if procedures else ~calls_tools
        self.connection = connection
        self.namespace = namespace
        self.uses = Uses(connection)

    def where(self, *conditions: ColumnElement[bool]) -> list[Entry]:
        v = skill_versions.c
        query = select(skills, v.body, v.review, v.by_person).where(
            skills.c.namespace == self.namespace, self._kind, *conditions
        )
        query = query.join(skill_versions, (v.skill == skills.c.id) & (v.version == skills.c.version))
        rows = self.connection.execute(query.order_by(skills.c.name)).mappings().all()
        entries = (Entry(**row, skill=row["body"]) for row in rows)
        return [one.model_copy(update={"skill": up_to_date(one.skill, partial(self.cases, one))}) for one in entries]

    def own(self, subject: str | None) -> list[Entry]:
        return self.where(skills.c.subject == subject)

    def open_to(self, subject: str | None) -> list[Entry]:
        return self.own(subject) + ([entry for entry in self.own(None) if entry.shared] if subject else [])

    def tried_by(self, subject: str | None) -> list[Entry]:
        """A subject's own skills, and all of the operator's, which `skills.lending` may let it use."""
        return self.own(subject) + (self.own(None) if subject else [])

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

    def standing(self, entry: Entry) -> Standing:
        """Nothing automatic stops a skill that a person wrote or pinned, but it can lose its trust."""
        uses, corrected = self.uses.telling(entry.id, entry.since_use), self._corrected(entry)
        if entry.deprecated or (not entry.protected and turned_bad(uses)):
            return Standing(status="deprecated", trusted=False)
        if corrected and not entry.protected:
            return Standing(status="suspended", trusted=False)
        return Standing(status="active", trusted=trusted(uses, entry.skill.head_start) and not corrected)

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
        taken = set(self.connection.scalars(select(skills.c.name).filter_by(namespace=self.namespace, subject=subject)))
        names = itertools.chain([skill.name], (f"{skill.name}-{number}" for number in itertools.count(2)))
        skill = skill.model_copy(update={"name": next(name for name in names if name not in taken)})
        row = {
            "id": f"s{secrets.token_hex(6)[1:]}",
            "namespace": self.namespace,
            "subject": subject,
            "name": skill.name,
        }
        state = {"version": 0, "pinned": False, "deprecated": False, "checked_out": "", "refused": ""}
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
        """It starts on probation."""
        event = self.connection.scalar(select(func.max(events.c.number))) or 0
        self.set(skill_id, version=version, since_use=self.uses.last_number(), since_event=event)
        entry = self.get(skill_id)
        assert entry is not None
        own, shared = shelves(self.namespace, entry.subject)
        unshelve(self.connection, own if entry.shared else shared, skill_id)
        texts = [entry.skill.description, *(case.task for case in self.cases(entry)[:1])]
        shelve(self.connection, shared if entry.shared else own, skill_id, *texts)
        return entry

    def set(self, skill_id: str, **values: object) -> None:
        self.connection.execute(update(skills).filter_by(id=skill_id).values(values))

    def forget(self, ids: Collection[str]) -> None:
        """A skill that was made from a run goes with it. The librarian makes it again from the runs that are left."""
        for entry in self.where(skills.c.id.in_([*derived(self.connection, ids), *filter(SKILL_ID.fullmatch, ids)])):
            for shelf in shelves(self.namespace, entry.subject):
                unshelve(self.connection, shelf, entry.id)
            for table in (skill_versions, skill_uses):
                self.connection.execute(delete(table).filter_by(skill=entry.id))
            self.connection.execute(delete(skills).filter_by(id=entry.id))

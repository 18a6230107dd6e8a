"""Procedures in the skill library. The code is a skill's version, and the rest is a row beside it."""

import itertools
import secrets
import time
from dataclasses import dataclass, replace
from functools import cached_property

from sqlalchemy import ColumnElement, Connection, bindparam, delete, func, insert, select

from evomagentic.backends.storage.tables import procedures, skill_uses, skill_versions, skills
from evomagentic.core.errors import InputError
from evomagentic.skills.library import Entry, Library
from evomagentic.skills.procedures.evidence import Evidence
from evomagentic.skills.procedures.induction import tested
from evomagentic.skills.procedures.procedure import Procedure, ProcedureDraft
from evomagentic.skills.skill import Skill

_v = skill_versions.c
_ONE = (
    select(skills, _v.body, _v.review, _v.by_person, procedures.c.body.label("procedure"))
    .join(skill_versions, (_v.skill == skills.c.id) & (_v.version == skills.c.version))
    .join(procedures, procedures.c.skill == skills.c.id)
    .where(skills.c.id == bindparam("id"), skills.c.namespace == bindparam("namespace"))
)


@dataclass(frozen=True)
class Stored:
    entry: Entry
    procedure: Procedure

    @property
    def draft(self) -> ProcedureDraft:
        skill, kept = self.entry.skill, self.procedure
        about = kept.parameters, kept.templates, kept.tools, kept.family
        return ProcedureDraft(
            skill.name, skill.description, skill.code, *about, "person" if self.entry.by_person else kept.author
        )

    @property
    def serves(self) -> bool:
        return self.procedure.serves and not self.entry.deprecated

    @property
    def standing(self) -> str:
        return "deprecated" if self.entry.deprecated else self.procedure.standing


class ProcedureStore:
    """One namespace's procedures. Writes belong to the connection's transaction."""

    def __init__(self, connection: Connection, namespace: str) -> None:
        self.connection, self.namespace = connection, namespace

    @cached_property
    def library(self) -> Library:
        return Library(self.connection, self.namespace, procedures=True)

    def where(self, *conditions: ColumnElement[bool]) -> list[Stored]:
        query = select(procedures.c.skill, procedures.c.body).join(skills, skills.c.id == procedures.c.skill)
        rows = self.connection.execute(query.where(procedures.c.namespace == self.namespace, *conditions))
        bodies = {row.skill: row.body for row in rows}
        entries = self.library.where(*conditions) if bodies else []
        return [Stored(entry, Procedure.model_validate(bodies[entry.id])) for entry in entries if entry.id in bodies]

    def get(self, skill_id: str) -> Stored | None:
        """In one query, since a request reads it at every step."""
        row = self.connection.execute(_ONE, {"id": skill_id, "namespace": self.namespace}).mappings().first()
        return Stored(Entry(**row, skill=row["body"]), Procedure.model_validate(row["procedure"])) if row else None

    def add(self, subject: str | None, draft: ProcedureDraft, procedure: Procedure) -> str:
        """Gives its id."""
        query = select(skills.c.name).filter_by(namespace=self.namespace).where(skills.c.name.startswith(draft.name))
        taken = set(self.connection.scalars(query.where((skills.c.subject == subject) | skills.c.subject.is_(None))))
        by = [
            f"{draft.name}-by-{one.name.replace('_', '-').strip('-')}"[:64].strip("-") for one in draft.parameters[:1]
        ]
        names = itertools.chain([draft.name], by, (f"{draft.name}-{number}" for number in itertools.count(2)))
        name, skill_id = next(name for name in names if name not in taken), f"s{secrets.token_hex(6)[1:]}"
        row = {"id": skill_id, "namespace": self.namespace, "subject": subject, "name": name, "version": 0}
        state = {
            "pinned": False,
            "deprecated": False,
            "checked_out": "",
            "refused": "",
            "since_use": 0,
            "since_event": 0,
        }
        self.connection.execute(insert(skills), row | state)
        self._add_version(skill_id, name, draft, procedure)
        self.put(skill_id, procedure)
        return skill_id

    def update(self, old: Stored, draft: ProcedureDraft, procedure: Procedure) -> bool:
        """New code is a new version. Says whether anything changed."""
        skill = old.entry.skill
        rewritten = (draft.code, draft.description) != (skill.code, skill.description)
        if rewritten or (draft.author == "person" and not old.entry.by_person):
            self._add_version(old.entry.id, skill.name, draft, procedure)
        if changed := rewritten or procedure != old.procedure:
            self.put(old.entry.id, procedure)
        return changed

    def _add_version(self, skill_id: str, name: str, draft: ProcedureDraft, procedure: Procedure) -> None:
        version = 1 + (
            self.connection.scalar(select(func.max(skill_versions.c.version)).filter_by(skill=skill_id)) or 0
        )
        body = Skill(name=name, description=draft.description, code=draft.code).model_dump(mode="json")
        about = {"skill": skill_id, "version": version, "by_person": draft.author == "person", "time": time.time()}
        self.connection.execute(insert(skill_versions), about | {"review": procedure.reason, "body": body, "cases": []})
        self.library.set(skill_id, version=version)

    def put(self, skill_id: str, procedure: Procedure) -> None:
        """Each change has a higher revision than any before it, which tells other processes to read it."""
        latest = self.connection.scalar(select(func.max(procedures.c.revision)).filter_by(namespace=self.namespace))
        revision = f"{int((latest or '0').partition('-')[0]) + 1:012}-{secrets.token_hex(4)}"
        self.connection.execute(delete(procedures).filter_by(skill=skill_id))
        row = {"skill": skill_id, "namespace": self.namespace, "revision": revision}
        self.connection.execute(insert(procedures), row | {"body": procedure.model_dump(mode="json")})

    def use_version(self, stored: Stored, version: int) -> None:
        """Go back to other code, which has to pass the gate on today's runs. Raises InputError if it does not."""
        body = self.connection.scalar(select(skill_versions.c.body).filter_by(skill=stored.entry.id, version=version))
        draft = replace(stored.draft, code=Skill.model_validate(body).code)
        procedure = tested(draft, Evidence(self.connection, self.namespace).of(stored.entry.subject).worded).procedure
        if not procedure.serves:
            raise InputError(f"Version {version} of {draft.name} does not pass the gate now: {procedure.reason}.")
        self.library.set(stored.entry.id, version=version)
        self.put(stored.entry.id, procedure)

    def remove(self, skill_id: str) -> None:
        for table in (procedures, skill_versions, skill_uses):
            self.connection.execute(delete(table).filter_by(skill=skill_id))
        self.connection.execute(delete(skills).filter_by(id=skill_id))

"""A procedure as an Agent Skills folder. An edit to its code or its wordings comes back through the gate."""

import ast
import json
import re
from collections.abc import Mapping
from dataclasses import replace

import yaml
from pydantic import BaseModel, ValidationError

from evomagentic.backends.files.text import decode
from evomagentic.backends.storage.home import Home
from evomagentic.core.clipping import one_line
from evomagentic.core.errors import InputError, faults_of
from evomagentic.core.templates import render
from evomagentic.skills.checkouts import Checkouts
from evomagentic.skills.folders import FORMAT, as_json, digest_of, read_skill
from evomagentic.skills.gate import RejectedError
from evomagentic.skills.library import Entry
from evomagentic.skills.procedures import builtins
from evomagentic.skills.procedures.evidence import Evidence
from evomagentic.skills.procedures.induction import tested
from evomagentic.skills.procedures.procedure import ProcedureDraft
from evomagentic.skills.procedures.replay import FUNCTION
from evomagentic.skills.procedures.store import ProcedureStore, Stored
from evomagentic.skills.procedures.wordings import ProcedureParameter, holes_in

_LONGEST_CODE = 20_000


class _ProcedureManifest(BaseModel):
    parameters: tuple[ProcedureParameter, ...] = ()
    tools: dict[str, bool]
    wordings: tuple[str, ...]


def is_procedure(files: Mapping[str, bytes]) -> bool:
    """Whether a skill's folder is that of one which calls tools."""
    try:
        return "tools" in json.loads(decode(files.get("manifest.json", b"{}")))
    except (ValueError, TypeError, RecursionError):
        return False


def fault_in(draft: ProcedureDraft) -> str | None:
    """What keeps a function that a model or a person wrote from being tested at all."""
    try:
        functions = [node for node in ast.parse(draft.code[:_LONGEST_CODE]).body if isinstance(node, ast.FunctionDef)]
    except (SyntaxError, ValueError, RecursionError) as error:
        return f"it is not valid Python of at most {_LONGEST_CODE:,} characters ({error})"
    names = [parameter.name for parameter in draft.parameters]
    taken = next(([one.arg for one in node.args.args] for node in functions if node.name == FUNCTION), None)
    if taken is None or sorted(taken) != sorted(names) or len(draft.code) > _LONGEST_CODE:
        return f"it has to define {FUNCTION}({', '.join(names)})"
    if stray := [template for template in draft.templates if set(holes_in(template)) != set(names)]:
        return f"the wording {stray[0]!r} has to have a hole for each parameter, and no other"
    return None if draft.templates else "it has no wording"


class ProcedureFolders(Checkouts):
    """The wordings are customers' words, so they are in the manifest and not in SKILL.md, which agents read."""

    def __init__(self, home: Home, store: ProcedureStore) -> None:
        super().__init__(home, store.library)
        self._store = store

    def files(self, entry: Entry, for_export: bool = False) -> dict[str, str]:
        """`for_export` leaves out of a shared procedure the wordings that only one or two subjects have used."""
        if (stored := self._store.get(entry.id)) is None:
            return {}
        skill, procedure = entry.skill, stored.procedure
        front = {"name": skill.name, "description": re.sub("-{3,}", "-", skill.description)}
        body = render("skills/procedures/SKILL.md", skill=skill, procedure=procedure, builtins=builtins.manual())
        hidden = procedure.private if for_export and entry.subject is None else ()
        wordings = tuple(template for template in procedure.templates if template not in hidden)
        manifest = _ProcedureManifest(parameters=procedure.parameters, tools=procedure.tools, wordings=wordings)
        record = procedure.model_dump(include={"reason", "confirmed", "matched"}) | self._store.library.uses.counts(
            entry.id
        )
        heading = yaml.safe_dump(front, sort_keys=False, allow_unicode=True, width=10_000)
        return {
            "SKILL.md": f"---\n{heading}---\n\n{body}\n",
            "manifest.json": as_json({"format": FORMAT, "version": entry.version, **manifest.model_dump(mode="json")}),
            "skill.py": skill.code,
            "stats.json": as_json({"standing": stored.standing, "pinned": entry.pinned, **record}),
        }

    def take(self, files: Mapping[str, bytes], where: str, subject: str | None) -> Stored:
        """Take in a folder. One of a name that is taken is that procedure's next version.

        A new one serves once this home's runs have proven it. Raises InputError or RejectedError.
        """
        store, draft = self._store, _read(files, where)
        old = next(
            (one for one in store.where() if (one.entry.skill.name, one.entry.subject) == (draft.name, subject)), None
        )
        if old and (edit := self.edit(old.entry)) and digest_of(edit) != digest_of(files):
            raise InputError(f"{self.folder(old.entry)} has edits that this would replace. Import or remove them.")
        draft = replace(draft, family=old.procedure.family) if old else draft
        procedure = tested(draft, Evidence(store.connection, store.namespace).of(subject).worded).procedure
        if procedure.standing == "suspended" or (old and old.procedure.serves and not procedure.serves):
            raise RejectedError(procedure.reason)
        if old:
            store.update(old, draft, procedure)
        skill_id = old.entry.id if old else store.add(subject, draft, procedure)
        store.connection.commit()
        self.write(skill_id, accepted=digest_of(files))
        taken = store.get(skill_id)
        assert taken is not None
        return taken

    def take_edit(self, stored: Stored) -> tuple[Stored, str]:
        """The procedure after its folder's edits, if there are any and they pass, and what to tell the user."""
        entry = stored.entry
        if (files := self.edit(entry)) is None or digest_of(files) == entry.refused:
            return stored, ""
        try:
            if _read(files, where := str(self.folder(entry))).name != entry.skill.name:
                raise InputError("the name in its SKILL.md is not its folder's")
            taken = self.take(files, where, entry.subject)
        except (InputError, RejectedError) as error:
            self._store.library.set(entry.id, refused=digest_of(files))
            self._store.connection.commit()
            return stored, f"The edit to {entry.skill.name} is not used, and version {entry.version} stands: {error}"
        return taken, f"The edit to {entry.skill.name} passed the gate, and is version {taken.entry.version}."


def _read(files: Mapping[str, bytes], where: str) -> ProcedureDraft:
    skill, _ = read_skill({name: files[name] for name in files.keys() & {"SKILL.md"}}, where)
    try:
        manifest, code = (
            _ProcedureManifest.model_validate_json(decode(files["manifest.json"])),
            decode(files["skill.py"]),
        )
    except KeyError as error:
        raise InputError(f"{where} has no {error.args[0]}.") from None
    except ValueError as error:
        fault = faults_of(error) if isinstance(error, ValidationError) else one_line(str(error), 300)
        raise InputError(f"manifest.json in {where} cannot be used: {fault.rstrip('.')}.") from error
    family = ",".join(sorted(name for name, writes in manifest.tools.items() if writes))
    about = manifest.parameters, manifest.wordings, manifest.tools
    draft = ProcedureDraft(
        skill.name, skill.description, code, *about, family or f"reads:{','.join(sorted(manifest.tools))}", "person"
    )
    if problem := fault_in(draft):
        raise InputError(f"The skill in {where} cannot be used: {problem}.")
    return draft

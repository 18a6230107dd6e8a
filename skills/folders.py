"""A skill as files that people can read, edit and keep in git."""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import yaml
from pydantic import BaseModel, TypeAdapter, ValidationError

from evomagentic.backends.files.text import decode
from evomagentic.core.clipping import one_line
from evomagentic.core.errors import InputError, faults_of
from evomagentic.core.programs import fenced
from evomagentic.core.templates import render
from evomagentic.skills.chore_profile import Profile
from evomagentic.skills.running import call_of
from evomagentic.skills.skill import Case, Parameter, Preconditions, Skill

EDITABLE = ("SKILL.md", "manifest.json", "skill.py", "tests.json")
FORMAT = 1

_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)\n---[ \t]*(?:\n|\Z)(.*)", re.DOTALL)


class _Manifest(BaseModel):
    """The fields of manifest.json that are read. A skill with tests gets its preconditions from those instead."""

    format: int = FORMAT
    tags: tuple[str, ...] = ()
    parameters: tuple[Parameter, ...] = ()
    tools: dict[str, bool] = {}
    wordings: tuple[str, ...] = ()
    preconditions: dict[str, Any] = {}


def as_json(value: Any) -> str:
    return json.dumps(value, indent=1, ensure_ascii=False) + "\n"


def files_of(skill: Skill, cases: Sequence[Case], version: int) -> dict[str, str]:
    """The text of each file in a skill's folder, by name.

    The wordings of a skill that calls tools are customers' words, so they stay out of SKILL.md, which agents read.
    """
    if skill.tools:
        about = skill.model_dump(mode="json", include={"parameters", "tools"}, exclude_defaults=True)
        about["wordings"] = skill.templates
    else:
        about = skill.model_dump(mode="json", include={"name", "tags", "types", "preconditions"})
        about["parameters"] = [one.model_dump(exclude={"kind", "choices"}) for one in skill.parameters]
    files = {"SKILL.md": skill.document or _document(skill, cases)}
    files["manifest.json"] = as_json({"format": FORMAT, "version": version, **about})
    if skill.code:
        files["skill.py"] = skill.code
    if cases:
        files["tests.json"] = as_json([case.model_dump(mode="json", exclude_defaults=True) for case in cases])
    return files


def _document(skill: Skill, cases: Sequence[Case]) -> str:
    # Some readers take any "---" for the end of the front matter.
    front = {"name": skill.name, "description": re.sub("-{3,}", "-", skill.description)}
    examples = [(case, call_of(skill.code, case.arguments, case.files, case.today)) for case in cases[:2]]
    if skill.tools:
        from evomagentic.skills.induction import builtins

        body = render("skills/TOOL_SKILL.md", skill=skill, builtins=builtins.manual())
    else:
        body = render("skills/SKILL.md", skill=skill, examples=examples, block=lambda text: fenced(text, "text"))
    return f"---\n{yaml.safe_dump(front, sort_keys=False, allow_unicode=True, width=10_000)}---\n\n{body}\n"


def without_private_wordings(skill: Skill) -> Skill:
    """The skill without the wordings that only one or two subjects have used, for an export."""
    private = skill.private_templates
    return _worded_as(skill, (one for one in skill.templates if one not in private)) if private else skill


def _worded_as(skill: Skill, templates: Iterable[str]) -> Skill:
    """`worded_as`, imported on first use so that `skills run` starts quickly."""
    from evomagentic.skills.induction.inducing import worded_as

    return worded_as(skill, templates)


def manual_of(skill: Skill) -> str:
    """The text of its SKILL.md below the front matter."""
    match = _FRONT_MATTER.fullmatch(skill.document or _document(skill, []))
    return match[2].strip() if match else ""


def digest_of(files: Mapping[str, bytes]) -> str:
    """A hash of the files that a person may edit. Line endings and a byte order mark make no difference."""
    texts = [files.get(name, b"").removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n") for name in EDITABLE]
    return hashlib.sha256(b"\0".join(texts)).hexdigest()


def read_skill(files: Mapping[str, bytes], where: str) -> tuple[Skill, list[Case]]:
    """Parse a folder's files into a skill and its tests, or raise InputError. `where` names the folder in errors."""
    name = "SKILL.md"
    try:
        document = decode(files[name])
        match = _FRONT_MATTER.fullmatch(document)
        front = yaml.safe_load(match[1]) if match else None
        if not isinstance(front, dict):
            raise ValueError("it has to start with front matter between two --- lines, with a name and a description")
        skill = Skill.model_validate({key: front[key] for key in ("name", "description") if key in front})
        if "skill.py" not in files:
            return skill.model_copy(update={"document": document}), []
        manifest = _Manifest.model_validate(json.loads(decode(files.get(name := "manifest.json", b"{}"))))
        if manifest.format > FORMAT:
            raise ValueError(f"it has format {manifest.format}, from a newer evomagentic")
        cases = []
        if manifest.tools:
            skill = _worded_as(skill, manifest.wordings)
        elif "tests.json" not in files and manifest.preconditions:
            skill = skill.model_copy(update={"preconditions": Preconditions.model_validate(manifest.preconditions)})
        else:
            profile = Profile.model_validate(manifest.preconditions.get("profile", {}))
            skill = skill.model_copy(update={"preconditions": Preconditions(profile=profile)})
            cases = TypeAdapter(list[Case]).validate_python(json.loads(decode(files[name := "tests.json"])))
        code = decode(files[name := "skill.py"])
    except KeyError:
        raise InputError(f"{where} has no {name}.") from None
    except (ValueError, yaml.YAMLError, RecursionError) as error:
        fault = faults_of(error) if isinstance(error, ValidationError) else one_line(str(error), 300)
        raise InputError(f"{name} in {where} cannot be used: {fault.rstrip('.')}.") from error
    about: dict[str, Any] = {"document": document, "code": code, "tags": manifest.tags}
    about["parameters"] = manifest.parameters
    if manifest.tools:
        writers = sorted(tool for tool, writes in manifest.tools.items() if writes)
        family = ",".join(writers) or f"reads:{','.join(sorted(manifest.tools))}"
        about |= {"tools": manifest.tools, "family": family, "author": "person"}
    return skill.model_copy(update=about), cases

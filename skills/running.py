"""Call a skill in the sandbox, and hold what it gives to a test."""

import ast
import hashlib
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple
from weakref import WeakKeyDictionary

from evomagentic.core.clipping import one_line
from evomagentic.core.learner import Workshop
from evomagentic.core.templates import render
from evomagentic.skills.inspection import parameters_of
from evomagentic.skills.made_files import contents_of, difference
from evomagentic.skills.skill import FILES, Arguments, Case, Contents, Skill, same_answer
from evomagentic.skills.wording import DeclinedError

_MARK = "\n--- the skill's answer ---\n"
_TEST_SECONDS, _FILE_TEST_SECONDS = 15, 60
_LARGEST_FILES = 100_000_000
_DRAWS = re.compile(r"\bsavefig\(")


class SkillResult(NamedTuple):
    answer: str | None
    fault: str = ""
    made: Mapping[str, bytes] = {}


class Tested(NamedTuple):
    answer: str | None
    fault: str
    made: dict[str, Contents]


_tested: "WeakKeyDictionary[Workshop, dict[str, Tested]]" = WeakKeyDictionary()
"""The writer, the gate and the librarian each try the same code on the same tests, and each try starts a sandbox."""


def read_attachments(paths: Mapping[str, Path]) -> dict[str, bytes]:
    """Raises DeclinedError for what a skill cannot be given."""
    if folders := [name for name, path in paths.items() if not path.is_file() or path.is_symlink()]:
        raise DeclinedError(f"{folders[0]} is not a plain file")
    if sum(path.stat().st_size for path in paths.values()) > _LARGEST_FILES:
        raise DeclinedError(f"its files are over {_LARGEST_FILES // 10**6} MB")
    return {name: path.read_bytes() for name, path in paths.items()}


def call_of(code: str, arguments: Arguments, files: Mapping[str, bytes]) -> str:
    """The values go in as literals, so none of them can become code."""
    given = {**arguments, **({FILES: sorted(files)} if FILES in (parameters_of(code) or ()) else {})}
    return f"solve({', '.join(f'{name}={value!r}' for name, value in given.items())})"


def call(
    code: str, arguments: Arguments, files: Mapping[str, bytes], workshop: Workshop, seconds: float | None = None
) -> SkillResult:
    """It runs on copies of the files, in a folder of its own."""
    return _call(code, arguments, files, workshop, seconds, watch=False)[0]


def _call(
    code: str, arguments: Arguments, files: Mapping[str, bytes], workshop: Workshop, seconds: float | None, watch: bool
) -> tuple[SkillResult, dict[str, list[float]]]:
    lines = [code, render("skills/plotted.py") if watch else "_plotted = {}"]
    lines += [f"_answer = {call_of(code, arguments, files)}", "_answer = '' if _answer is None else str(_answer)"]
    lines += [f"print({_MARK!r} + repr(_plotted) + {_MARK!r} + _answer + {_MARK!r})"]
    ok, output, made = workshop.make_files("\n\n".join(lines) + "\n", files, seconds)
    parts = output.replace("\r\n", "\n").split(_MARK)
    if not ok or len(parts) < 4:
        last_line = next(reversed(output.strip().splitlines()), "it stopped without a word")
        return SkillResult(None, one_line(last_line, 300)), {}
    if not (answer := parts[-2].strip()):
        return SkillResult(None, "it gave no answer"), {}
    try:
        return SkillResult(answer, made=made), dict(ast.literal_eval(parts[-3]))
    except (ValueError, SyntaxError, TypeError):  # An infinite value is no literal.
        return SkillResult(answer, made=made), {}


def _with_files_named(called: SkillResult) -> str:
    """The answer of a skill that makes files: what its program had to say, and their names."""
    said = "" if called.answer == "Done." else called.answer or ""
    unnamed = [name for name in called.made if name not in said]
    return "\n".join(filter(None, [said, f"Made {', '.join(unnamed)}." if unnamed else ""]))


def perform(skill: Skill, arguments: Arguments, files: Mapping[str, bytes], workshop: Workshop) -> SkillResult:
    """Call a skill for a user. Only one that was tested on its files delivers any."""
    called = call(skill.code, arguments, files, workshop)
    if called.answer is None or not skill.preconditions.makes:
        return called._replace(made={})
    return called._replace(answer=_with_files_named(called)) if called.made else SkillResult(None, "it made no file")


def tested(code: str, case: Case, workshop: Workshop) -> Tested:
    """What the code gives for a test. A skill may not use the clock or chance, so a workshop runs each pair once."""
    digests = {name: hashlib.sha256(content).hexdigest() for name, content in case.files.items()}
    key, known = ascii((code, case.arguments, digests, bool(case.made))), _tested.setdefault(workshop, {})
    if key not in known:
        seconds, watch = _FILE_TEST_SECONDS if case.made else _TEST_SECONDS, bool(case.made and _DRAWS.search(code))
        called, plotted = _call(code, case.arguments, case.files, workshop, seconds, watch)
        made = {name: contents_of(name, data, plotted.get(name, ())) for name, data in called.made.items() if case.made}
        known[key] = Tested(called.answer, called.fault, made)
    return known[key]


def failure(code: str, case: Case, workshop: Workshop) -> str | None:
    """How a test fails, if it does. One with files to make is judged by those, and not by the words of its answer."""
    answer, fault, made = tested(code, case, workshop)
    if answer is not None and case.made:
        fault = difference(case.task, made, case.made) or ""
    elif answer is not None and not same_answer(answer, case.answer):
        fault = f"it gave {one_line(answer, 200)!r}, not {one_line(case.answer, 200)!r}"
    return f"{one_line(call_of(code, case.arguments, case.files), 200)}: {fault}" if fault else None


def repeats(code: str, case: Case, workshop: Workshop) -> bool:
    """Whether it gives what was marked as wrong. Wrong files may have been wrong in only an order or a heading."""
    if not case.made:
        return not failure(code, case, workshop)
    made = tested(code, case, workshop).made
    return all(name in made and made[name].is_identical(contents) for name, contents in case.made.items())

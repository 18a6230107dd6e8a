"""Run a skill that computes answers in the sandbox, for a user or against a test."""

import ast
import hashlib
import re
from collections import Counter
from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple
from weakref import WeakKeyDictionary

from evomagentic.backends.files.table_database import presented
from evomagentic.backends.files.tables import Table
from evomagentic.backends.folders import walk
from evomagentic.core.clipping import one_line
from evomagentic.core.learner import Workshop
from evomagentic.core.templates import render
from evomagentic.core.text import reading_as, stated_encoding
from evomagentic.skills import chore_measures
from evomagentic.skills.chore_profile import Measure, Profile
from evomagentic.skills.inspection import TODAY, parameters_of
from evomagentic.skills.layouts import FileUse, Inputs, arranged
from evomagentic.skills.made_files import contents_of, difference
from evomagentic.skills.skill import FILES, Arguments, Case, Contents, Skill, same_answer
from evomagentic.skills.wording import DeclinedError

_MARK = "\n--- the skill's answer ---\n"
_TEST_SECONDS, _FILE_TEST_SECONDS = 15, 60
_LARGEST_FILES = 100_000_000
_DRAWS = re.compile(r"\bsavefig\(")
_NO_DATA = re.compile(r"(?i)(^|/)(\.|~\$|(thumbs\.db|desktop\.ini)$)")
"""The names of files that editors and file managers leave in a folder."""

Tables = Mapping[str, tuple[Table, ...]]


class SkillResult(NamedTuple):
    answer: str | None
    fault: str = ""
    made: Mapping[str, bytes] = {}


class Tested(NamedTuple):
    answer: str | None
    fault: str
    made: dict[str, Contents]
    files: Mapping[str, bytes]


_tested: "WeakKeyDictionary[Workshop, dict[str, Tested]]" = WeakKeyDictionary()
"""A cache of test results. The writer, gate and librarian run the same tests, and each run starts a sandbox."""


def read_attachments(paths: Mapping[str, Path], largest: int = _LARGEST_FILES) -> dict[str, bytes]:
    """Read attached files and folders, by relative path. Raises DeclinedError for a link, or if they are too large."""
    files: dict[str, Path] = {}
    for name, path in paths.items():
        if path.is_dir() and not path.is_symlink():
            inner = (one for one in walk(path, enter=lambda name: True) if not _NO_DATA.search(one))
            files |= {f"{name}/{one}": path / one for one in inner if not (path / one).is_dir()}
        elif not (name.lower().endswith(".zip") and name[:-4] in paths):  # It has been unpacked into that folder.
            files[name] = path
    if others := [name for name, path in files.items() if not path.is_file() or path.is_symlink()]:
        raise DeclinedError(f"{others[0]} is not a plain file, or its copy has been pruned")
    if sum(path.stat().st_size for path in files.values()) > largest:
        raise DeclinedError(f"its files are over {largest // 10**6} MB")
    return {name: path.read_bytes() for name, path in files.items()}


def call_of(code: str, arguments: Arguments, files: Mapping[str, bytes], today: str = "") -> str:
    """The source of the call of `solve`. Values are written as literals, so none of them can become code."""
    extras = {FILES: sorted(files), TODAY: today or f"{datetime.now().astimezone():%Y-%m-%d}"}
    taken = {name: value for name, value in extras.items() if name in (parameters_of(code) or ())}
    given = {**arguments, **{name: value for name, value in taken.items() if name not in arguments}}
    return f"solve({', '.join(f'{name}={value!r}' for name, value in given.items())})"


def call(
    code: str,
    arguments: Arguments,
    files: Mapping[str, bytes],
    workshop: Workshop,
    today: str = "",
    tables: Tables | None = None,
) -> SkillResult:
    """Run the code on copies of the files, in a folder of its own. `read_table` gives it `tables` for those files."""
    return _call(f"{code}\n\n_plotted = {{}}", call_of(code, arguments, files, today), files, tables, workshop)[0]


def _call(
    code: str, called: str, files: Mapping[str, bytes], tables: Tables | None, workshop: Workshop, seconds: int = 0
) -> tuple[SkillResult, dict[str, list[float]]]:
    lines = [code, f"_answer = {called}", "_answer = '' if _answer is None else str(_answer)"]
    lines += [f"print({_MARK!r} + repr(_plotted) + {_MARK!r} + _answer + {_MARK!r})"]
    token = presented.set(tables)
    try:
        ok, output, made = workshop.make_files("\n\n".join(lines) + "\n", files, seconds or None)
    finally:
        presented.reset(token)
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


def in_its_encoding(profile: Profile) -> AbstractContextManager[None]:
    """Files are read in the encoding that the skill was saved with, unless the settings name one."""
    return reading_as(stated_encoding.get() or profile.encoding)


def laid_out(skill: Skill, use: FileUse, files: Mapping[str, bytes]) -> Inputs:
    """The files as the skill's code gets them. Raises DeclinedError if it could not read them."""
    inputs = arranged(files, use, skill.preconditions.profile)
    if missing := [name for name in skill.preconditions.file_names if name not in inputs.contents]:
        raise DeclinedError(f"it has no file {missing[0]}")
    return inputs


def measured(
    skill: Skill, arguments: Arguments, inputs: Inputs, workshop: Workshop, today: str = ""
) -> tuple[SkillResult, list[Measure]]:
    """Run a skill, and measure what it read and made. Files are returned only if its tests made files too."""
    use, files = FileUse(skill.code, arguments.values()), inputs.contents
    measures = list(chore_measures.of_inputs(inputs, use, today or f"{datetime.now().astimezone():%Y-%m-%d}"))
    called = call(skill.code, arguments, files, workshop, today, inputs.tables())
    # Code that was not seen to ignore any column may go through all of them, as with a column for each month.
    unsure = (file for file in inputs.files if not any(table.unread for table in file.layout.tables))
    if added := [column.name for file in unsure for columns in file.added for column in columns]:
        wider = call(skill.code, arguments, files, workshop, today, inputs.tables(with_added=True))
        if wider.answer is not None and _numbers(wider, skill) != _numbers(called, skill):
            called = wider
            measures += [
                Measure("trait", "texts made", one, f"the new column {one} changes the result") for one in added
            ]
    if called.answer is None:
        return called, measures
    made = called.made if skill.preconditions.makes else {}
    if skill.preconditions.makes and not made:
        return SkillResult(None, "it made no file"), measures
    measures += chore_measures.of_results(called.answer, made, inputs, use)
    said = "" if made and called.answer == "Done." else called.answer
    unnamed = ", ".join(name for name in made if name not in said)
    return SkillResult("\n".join(filter(None, [said, unnamed and f"Made {unnamed}."])), made=made), measures


def _numbers(called: SkillResult, skill: Skill) -> object:
    if not skill.preconditions.makes:
        return called.answer
    rows = (row for name, data in called.made.items() for row in contents_of(name, data).rows)
    return Counter(cell for row in rows for cell in row if not isinstance(cell, str))


def perform(
    skill: Skill, arguments: Arguments, files: Mapping[str, bytes], workshop: Workshop, today: str = ""
) -> SkillResult:
    """Run a skill for a user. If the run falls outside the skill's profile, the result has only the reason."""
    with in_its_encoding(profile := skill.preconditions.profile):
        try:
            inputs = laid_out(skill, FileUse(skill.code, arguments.values()), files)
        except DeclinedError as error:
            return SkillResult(None, str(error))
        called, measures = measured(skill, arguments, inputs, workshop, today)
    differences = profile.differences(measures)
    return SkillResult(None, one_line(differences[0], 300)) if differences else called


def has_same_result(called: SkillResult, answer: str | None, made: Mapping[str, bytes]) -> bool:
    """Whether a call gave the same data in its files, or with no files the same answer."""
    if called.answer is None or not made:
        return called.answer == answer
    first, second = ({name: contents_of(name, data) for name, data in files.items()} for files in (called.made, made))
    return first == second


def tested(code: str, case: Case, workshop: Workshop, profile: Profile | None = None) -> Tested:
    """What the code gives for a test. With a profile, a test that fails is tried again with its files laid out."""
    found = _tested_on(code, case, case.files, None, workshop)
    if profile and profile.layouts and case.files and _fault(found, case):
        with suppress(DeclinedError), in_its_encoding(profile):
            inputs = arranged(case.files, FileUse(code, case.arguments.values()), profile)
            return _tested_on(code, case, inputs.contents, inputs.tables(), workshop)
    return found


def _tested_on(code: str, case: Case, files: Mapping[str, bytes], tables: Tables | None, workshop: Workshop) -> Tested:
    """Run a test, once for each workshop. Caching is safe because a skill may not use the clock or chance."""
    digests = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    columns = tables and [[column.name for column in table.columns] for found in tables.values() for table in found]
    called = call_of(code, case.arguments, files, case.today)
    key, known = ascii((code, called, digests, columns, bool(case.made))), _tested.setdefault(workshop, {})
    if key not in known:
        watching = render("skills/plotted.py") if case.made and _DRAWS.search(code) else "_plotted = {}"
        seconds = _FILE_TEST_SECONDS if case.made else _TEST_SECONDS
        result, plotted = _call(f"{code}\n\n{watching}", called, files, tables, workshop, seconds)
        kept = result.made if case.made else {}
        made = {name: contents_of(name, data, plotted.get(name, ())) for name, data in kept.items()}
        known[key] = Tested(result.answer, result.fault, made, kept)
    return known[key]


def _fault(found: Tested, case: Case) -> str:
    """Say how a result differs from a test's. If the test has files to make, only those are compared."""
    if found.answer is None:
        return found.fault
    if case.made:
        return difference(case.task, found.made, case.made) or ""
    same = same_answer(found.answer, case.answer)
    return "" if same else f"it gave {one_line(found.answer, 200)!r}, not {one_line(case.answer, 200)!r}"


def failure(code: str, case: Case, workshop: Workshop, profile: Profile | None = None) -> str | None:
    """How a test fails, if it does."""
    fault = _fault(tested(code, case, workshop, profile), case)
    return f"{one_line(call_of(code, case.arguments, case.files, case.today), 200)}: {fault}" if fault else None


def repeats(code: str, case: Case, workshop: Workshop) -> bool:
    """Whether the code gives a result that was marked as wrong.

    Files have to be identical, since the fault may have been only in their order or a heading.
    """
    if not case.made:
        return not failure(code, case, workshop)
    made = tested(code, case, workshop).made
    return all(name in made and made[name].is_identical(contents) for name, contents in case.made.items())

"""Derive the preconditions of a skill that computes answers from its tests, and check a task against them.

They cover the wording, each value and the files. A request in a new wording is for `routing.py`.
"""

import ast
import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import PurePosixPath

from evomagentic.backends.files.tables import Table
from evomagentic.core.clipping import one_line
from evomagentic.core.learner import Workshop
from evomagentic.core.schemas import object_of
from evomagentic.core.templates import render
from evomagentic.skills import chore_measures, wording
from evomagentic.skills.chore_profile import Layout, Measure, Profile, readings_of
from evomagentic.skills.inspection import literals
from evomagentic.skills.layouts import FileUse, Inputs, arranged, as_tested
from evomagentic.skills.running import call, failure, has_same_result, in_its_encoding, laid_out, tested
from evomagentic.skills.skill import Arguments, Case, Letters, Parameter, Preconditions, Skill, Slot
from evomagentic.skills.wording import QUALIFIERS, TOKEN, DeclinedError

_JOINING = frozenset(
    """against and as at between by each for from if in into it of or other than the them then to using
    with""".split()  # noqa: SIM905
)
"""Words that show that an instruction follows a list, as in "cat dog ant from z to a"."""
_PERIODS = ("date", "day", "week", "month", "quarter", "year")
_FEW_WORDS, _FEWEST_PERIODS = 3, 3


def with_preconditions(skill: Skill, cases: Sequence[Case], workshop: Workshop | None = None) -> Skill:
    """Return the skill with preconditions derived from its tests. What a person added to its profile is kept.

    With a workshop the tests are run, so that the profile covers their results too.
    """
    wordings, (profile, inputs) = wording.wordings_of(cases), _profile(skill, cases, workshop)
    always = set.intersection(*(set(case.files) for case in cases))
    known = Preconditions(
        wordings=wordings,
        neutral=wording.neutral_sentences(wordings),
        slots={parameter.name: _slot_of(parameter, cases, inputs, skill.code) for parameter in skill.parameters},
        file_names=tuple(sorted(name for name in always if name in skill.code)),
        makes=tuple(cases[0].made),
        usual=cases[0].arguments,
        profile=profile,
    )
    return skill.model_copy(update={"preconditions": known})


def with_profile(skill: Skill, profile: Profile) -> Skill:
    return skill.model_copy(update={"preconditions": skill.preconditions.model_copy(update={"profile": profile})})


def up_to_date(skill: Skill, cases: Callable[[], Sequence[Case]]) -> Skill:
    """Add a profile to a skill that was stored without one. If its tests' files are unreadable, it takes no file."""
    if skill.code and not skill.tools and not skill.preconditions.profile.layouts and (tests := cases()):
        with suppress(DeclinedError):
            return with_profile(skill, _profile(skill, tests, None)[0])
    return skill


def _profile(skill: Skill, cases: Sequence[Case], workshop: Workshop | None) -> tuple[Profile, list[Inputs]]:
    """The profile of these tests, and their files as the code gets them."""
    profile, layouts = skill.preconditions.profile, dict[tuple[Layout, ...], tuple[Layout, ...]]()
    in_folder = False
    with in_its_encoding(profile):
        uses = [FileUse(skill.code, case.arguments.values()) for case in cases]
        # A test with a renamed column or an added sheet passes only once it is laid out as the others are.
        plain = [not (workshop and case.files and failure(skill.code, case, workshop)) for case in cases]
        for case, use, is_plain in zip(cases, uses, plain, strict=True):
            own = as_tested(case.files, use)
            key = tuple(sorted((file.layout for file in own.files), key=str))
            in_folder |= is_plain and any("/" in name for name in case.files)
            if (is_plain or not any(plain)) and key not in layouts:
                layouts[key] = _probed_layouts(own, skill.code, case, workshop) if workshop and case.files else key
        update = {"layouts": tuple(dict.fromkeys(layouts.values())), "in_folder": in_folder}
        profile = profile.model_copy(update=update | {"complete": workshop is not None})
        inputs = [arranged(case.files, use, profile) for case, use in zip(cases, uses, strict=True)]
        measures: list[Measure] = []
        for case, use, given in zip(cases, uses, inputs, strict=True):
            measures += chore_measures.of_inputs(given, use, case.today, tested=True)
            if workshop and case.files and (result := tested(skill.code, case, workshop, profile)).answer:
                measures += chore_measures.of_results(result.answer, result.files, given, use)
    return profile.model_copy(update={"tested": readings_of(measures)}), inputs


def _probed_layouts(inputs: Inputs, code: str, case: Case, workshop: Workshop) -> tuple[Layout, ...]:
    """The layouts of a test's files, refined by two experiments that settle what reading the code cannot.

    Is the result the same if the columns that the code does not name are emptied? Does it change, with no error, if one
    of several like files is left out?
    """
    usual, layouts = tested(code, case, workshop), [file.layout for file in inputs.files]
    emptied: dict[str, tuple[Table, ...]] = {}
    for file in inputs.files:
        for table, layout in zip(file.tables, file.layout.tables, strict=True):
            blank = [None] * table.length
            columns = (replace(one, values=blank) if one.name in layout.unread else one for one in table.columns)
            emptied[file.name] = (*emptied.get(file.name, ()), replace(table, columns=tuple(columns)))
    if any(table.unread for layout in layouts for table in layout.tables):
        again = call(code, case.arguments, case.files, workshop, today=case.today, tables=emptied)
        if not has_same_result(again, usual.answer, usual.files):
            read = ([table.model_copy(update={"unread": ()}) for table in layout.tables] for layout in layouts)
            layouts = [Layout(tables=tuple(tables)) for tables in read]
    [(common, count)] = Counter(layouts).most_common(1)
    name = inputs.files[layouts.index(common)].name
    many = "/" in name and "file_with(" not in code
    if count > 1:
        rest = {other: content for other, content in case.files.items() if other != name}
        fewer = call(code, case.arguments, rest, workshop, today=case.today)
        many = fewer.answer is not None and not has_same_result(fewer, usual.answer, usual.files)
    if many:
        layouts = [common.model_copy(update={"many": True}), *(layout for layout in layouts if layout != common)]
    return tuple(sorted(layouts, key=str))


def speaks_to(skill: Skill, text: str) -> bool:
    """Whether the text is in one of the skill's wordings."""
    return wording.bound(text, skill.parameters, skill.preconditions) is not None


def admit(skill: Skill, text: str, files: Mapping[str, bytes]) -> Arguments:
    """Return the arguments of a task in one of the skill's wordings, or raise DeclinedError."""
    if (arguments := wording.bound(text, skill.parameters, skill.preconditions)) is None:
        raise wording.unfamiliar(text, skill.preconditions)
    check_inputs(skill, arguments, files, [name for name, value in arguments.items() if str(value) not in text])
    return arguments


def check_inputs(
    skill: Skill, arguments: Arguments, files: Mapping[str, bytes], unstated: Collection[str] = ()
) -> None:
    """Raises DeclinedError unless the files and the values are like those that the skill was tested on.

    The `unstated` arguments were taken from a test, so they say nothing of which files are meant.
    """
    check_values(skill, arguments, check_files(skill, arguments, files), unstated)


def check_values(skill: Skill, arguments: Arguments, inputs: Inputs, unstated: Collection[str] = ()) -> None:
    """Raises DeclinedError unless the values are like those that the skill was tested on, and the files have them."""
    for name, value in arguments.items():
        slot = skill.preconditions.slots[name]
        if not (slot.in_names and name in unstated) and (fault := _value_fault(value, slot, inputs)):
            raise DeclinedError(f'its {name}, "{one_line(str(value), 80)}", {fault}')


def check_files(skill: Skill, arguments: Arguments, files: Mapping[str, bytes]) -> Inputs:
    """The files as the code gets them. Raises DeclinedError unless they are like those that it was tested on."""
    profile, use = skill.preconditions.profile, FileUse(skill.code, arguments.values())
    with in_its_encoding(profile):
        inputs = laid_out(skill, use, files)
        if differences := profile.differences(chore_measures.of_inputs(inputs, use)):
            raise DeclinedError(one_line(differences[0], 300))
    return inputs


def fill(skill: Skill, text: str, workshop: Workshop) -> Arguments | None:
    """Ask a model for a task's arguments, in one call. None if its reply is not usable."""
    if not skill.parameters:
        return {}
    properties = {parameter.name: {"type": parameter.type} for parameter in skill.parameters}
    reply = workshop.ask_for("coder", render("skills/prompts/fill", skill=skill, task=text), object_of(properties))
    try:
        return {one.name: one.read(reply[one.name]) for one in skill.parameters} if reply else None
    except ValueError:
        return None


def _slot_of(parameter: Parameter, cases: Sequence[Case], surveys: Sequence[Inputs], code: str) -> Slot:
    """Describe what a parameter's tested values have in common."""
    values = [str(case.arguments[parameter.name]) for case in cases]
    used = any(isinstance(node, ast.Name) and node.id == parameter.name for node in ast.walk(ast.parse(code)))
    pairs = list(zip(values, cases, strict=True))
    if all(value in case.made for value, case in pairs):
        return Slot(suffix=PurePosixPath(values[0]).suffix)
    stated = [(value, case) for value, case in pairs if value in case.task]
    in_names = bool(stated) and all(_in_names(value, case.files) for value, case in stated)
    if in_names and not used:
        return Slot(in_names=True)
    if in_names and parameter.name in _PERIODS and cases[0].made:
        return Slot(period_in_names=True)
    # Each week's file holds that week alone, so the code rightly does not look at which one the request names.
    used |= parameter.name in _PERIODS and len({value for value, case in stated if case.made}) >= _FEWEST_PERIODS
    if parameter.type != "string":
        return Slot(most_words=2, only=None if used else tuple(sorted(set(values))))
    lengths = [len(TOKEN.findall(value)) for value in values]
    # If the code ignores the parameter, or has its values written in, only the tested values are safe.
    named = not used or any(value.casefold() in literals(code) for value in values)
    holding = [
        {c for c, cells in found.values.items() if value in cells} for value, found in zip(values, surveys, strict=True)
    ]
    orders = {_date_order(value) for value in values}
    return Slot(
        columns=tuple(sorted(set.intersection(*holding))),
        any_cell=bool(cases[0].made),
        separators="".join(mark for mark in ",;|" if all(mark in value for value in values)),
        date_order=orders.pop() if len(orders) == 1 else "",
        symbols="".join(sorted({symbol for value in values for symbol in _symbols(value)})),
        letters=_letters(values),
        digits=any(re.search(r"\d", value) for value in values),
        most_words=max(lengths) if max(lengths) <= _FEW_WORDS else None,
        qualifiers=tuple(sorted({word for value in values for word in _qualifiers(value)})),
        only=tuple(sorted({value.casefold() for value in values})) if named else None,
        in_files=all(_in_files(value, case.files) for value, case in zip(values, cases, strict=True)),
    )


def _value_fault(value: object, slot: Slot, found: Inputs) -> str | None:
    """Say how a value is unlike the tested ones, such as a region with "excluding returns" after it."""
    files = found.contents
    if slot.in_names or slot.period_in_names:
        return None if _in_names(str(value), files) else "is not in the name of an attached file"
    if slot.suffix:
        is_name = re.fullmatch(rf"\w[\w.-]*{re.escape(slot.suffix)}", str(value)) and value not in files
        return None if is_name else f"is not a plain name for a new {slot.suffix} file"
    if slot.only is not None and str(value).casefold() not in slot.only:
        return "is not among the values that were tested"
    if not isinstance(value, str):
        return None
    if slot.any_cell and any(value in found.values.get(column, ()) for column in slot.columns):
        return None
    if new := sorted(_qualifiers(value) - set(slot.qualifiers)):
        return f'has "{new[0]}", which may change the question'
    if new := sorted(_symbols(value) - set(slot.symbols)):
        return f"has {new[0]!r}, which no tested value had"
    if slot.most_words and len(TOKEN.findall(value)) > slot.most_words:
        return "has more words than any tested value"
    if slot.letters not in ("any", _letters([value])) or (re.search(r"\d", value) and not slot.digits):
        return "is not written like the tested values"
    if not set(slot.separators) <= set(value) or slot.date_order not in ("", _date_order(value)):
        return "is not laid out like the tested values"
    if slot.columns and not any(value in found.values.get(column, ()) for column in slot.columns):
        return f"is not in the column {slot.columns[0]}"
    # A value that is in its column need not be in the bytes, which may be a workbook's or in another encoding.
    return "is not in the files" if slot.in_files and not slot.columns and not _in_files(value, files) else None


def _date_order(text: str) -> str:
    """Whether a date has its year first or last. One value cannot show the order of day and month."""
    if re.match(r"\d{4}([-/.])\d\d?\1\d", text):
        return "year first"
    return "year last" if re.match(r"\d\d?([-/.])\d\d?\1\d{4}", text) else ""


def _symbols(value: str) -> set[str]:
    """The punctuation in a value, except an apostrophe, hyphen, dot or ampersand within a word."""
    return set(re.findall(r"[^\w ]", re.sub(r"(?<=[^\W\d])['&.-](?=[^\W\d])", "", value)))


def _qualifiers(value: str) -> frozenset[str]:
    return (QUALIFIERS | _JOINING).intersection(re.findall(r"\w+", value.casefold()))


def _letters(values: Sequence[str]) -> Letters:
    if not any(character.isalpha() for value in values for character in value):
        return "none"
    if all(value == value.lower() for value in values):
        return "lower"
    return "capital" if all(word[0].isupper() for value in values for word in value.split()) else "any"


def _in_names(value: str, files: Mapping[str, bytes]) -> bool:
    if value.isdecimal():
        return any(digits.lstrip("0") == value.lstrip("0") for name in files for digits in re.findall(r"\d+", name))
    pattern = rf"(?<![^\W\d_]){re.escape(value)}(?![^\W\d_])"
    return any(re.search(pattern, name, re.IGNORECASE) for name in files)


def _in_files(value: str, files: Mapping[str, bytes]) -> bool:
    named = any(value.casefold() in name.casefold() for name in files)
    pattern = re.compile(rb"(?<!\w)" + re.escape(value.encode()) + rb"(?!\w)")
    return named or any(pattern.search(content) for content in files.values())

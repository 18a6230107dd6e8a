"""Work out a skill's preconditions from its tests, and hold a task to them. Code decides; a model only finds values."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress

from evomagentic.backends.files.columns import folded
from evomagentic.core.clipping import one_line
from evomagentic.core.learner import Workshop
from evomagentic.core.schemas import object_of
from evomagentic.core.templates import render
from evomagentic.skills import wording
from evomagentic.skills.file_use import FileUse, file_use
from evomagentic.skills.inspection import literals, parameters_of
from evomagentic.skills.layouts import LayoutSummary, difference, survey
from evomagentic.skills.skill import FILES, Arguments, Case, Layout, Preconditions, Skill
from evomagentic.skills.slots import check_value, slot_of
from evomagentic.skills.wording import DeclinedError

REVISION = 2
"""Raise it whenever `layouts.py` comes to describe a file differently."""

_MOST_CATEGORIES = 12


def with_preconditions(skill: Skill, cases: Sequence[Case], by_name: bool = False) -> Skill:
    """The skill, with all that its tests show it to be right for. For `by_name`, see `Preconditions`."""
    skill = skill.model_copy(update={"preconditions": Preconditions(by_name=by_name)})
    wordings, surveys = wording.wordings_of(cases), _surveys(skill, cases)
    always = set.intersection(*(set(case.files) for case in cases))
    is_given_names = FILES in (parameters_of(skill.code) or ())
    known = Preconditions(
        wordings=wordings,
        neutral=wording.neutral_sentences(wordings),
        slots={parameter.name: slot_of(parameter, cases, surveys, skill.code) for parameter in skill.parameters},
        file_names=tuple(sorted(name for name in always if not is_given_names or name in skill.code)),
        makes=tuple(cases[0].made),
        usual=cases[0].arguments,
        by_name=by_name,
    )
    return _with_layouts(skill, known, surveys)


def _use(skill: Skill) -> FileUse:
    use = file_use(skill.code)
    return use.proven_by_name() if skill.preconditions.by_name else use


def up_to_date(skill: Skill, cases: Callable[[], Sequence[Case]]) -> Skill:
    """A stored skill, with its files described by today's rules. If they cannot be, it declines every file."""
    known = skill.preconditions
    if known.revision == REVISION or not any(known.layouts):
        return skill
    with suppress(DeclinedError):
        if surveys := _surveys(skill, cases()):
            return _with_layouts(skill, known, surveys)
    return skill


def _surveys(skill: Skill, cases: Sequence[Case]) -> list[LayoutSummary]:
    use = _use(skill)
    return [survey(case.files, use.called_with(case.arguments.values()), tested=True) for case in cases]


def _with_layouts(skill: Skill, known: Preconditions, surveys: Sequence[LayoutSummary]) -> Skill:
    seen: dict[str, set[str]] = {}
    for column, values in (item for found in surveys for item in found.values.items()):
        seen.setdefault(column, set()).update(values)
    mentioned = literals(skill.code) | {constant.casefold() for constant in file_use(skill.code).constants}
    groups = (tuple(sorted(found.layouts.values(), key=str)) for found in surveys)
    update = {
        "layouts": tuple(sorted({str(group): group for group in groups}.values(), key=lambda group: not group)),
        "categories": {
            column: tuple(sorted(values))
            for column, values in seen.items()
            if len(values) <= _MOST_CATEGORIES and any(value.casefold() in mentioned for value in values if value)
        },
        "revision": REVISION,
    }
    return skill.model_copy(update={"preconditions": known.model_copy(update=update)})


def speaks_to(skill: Skill, text: str) -> bool:
    """Whether the wording is, or may be, one of the skill's."""
    known = skill.preconditions
    return wording.bound(text, skill.parameters, known) is not None or wording.may_fit(text, known)


def admit(skill: Skill, text: str, files: Mapping[str, bytes], workshop: Workshop | None = None) -> Arguments:
    """The arguments for a task, or DeclinedError. With a workshop, one call may find them in a rearranged wording."""
    known = skill.preconditions
    arguments = wording.bound(text, skill.parameters, known)
    if arguments is None and not wording.may_fit(text, known):
        raise wording.unfamiliar(text, known)
    if arguments is None:
        check_files(skill, {}, files)  # Before the call, which is not free.
        arguments = {} if not skill.parameters else fill(skill, text, workshop) if workshop else None
        if arguments is None or not wording.fits(text, arguments, known):
            raise wording.unfamiliar(text, known)
    check_inputs(skill, arguments, files, [name for name, value in arguments.items() if str(value) not in text])
    return arguments


def check_inputs(
    skill: Skill, arguments: Arguments, files: Mapping[str, bytes], unstated: Collection[str] = ()
) -> None:
    """Raises DeclinedError unless the files and the values are like those that the skill was tested on.

    The `unstated` arguments were taken from a test, so they say nothing of which files are meant.
    """
    found = check_files(skill, arguments, files)
    for name, value in arguments.items():
        if not (skill.preconditions.slots[name].in_names and name in unstated):
            check_value(name, value, skill.preconditions.slots[name], files, found)


def check_files(skill: Skill, arguments: Arguments, files: Mapping[str, bytes]) -> LayoutSummary:
    """Raises DeclinedError unless the files are like those that the skill was tested on."""
    known, use = skill.preconditions, _use(skill).called_with(arguments.values())
    if missing := [name for name in known.file_names if name not in files]:
        raise DeclinedError(f"it has no file {missing[0]}")
    alike = [group for group in known.layouts if len(group) == len(files)]
    if not alike:
        raise DeclinedError(f"it has {len(files)} files, not {len(known.layouts[0])}")
    if files and known.revision != REVISION:
        raise DeclinedError("the files that it was tested on cannot be read any more")
    found = survey(files, use)
    if all(faults := [_unmatched(found.layouts, group) for group in alike]):
        raise DeclinedError(one_line(str(faults[0]), 300))
    if found.doubts:
        raise DeclinedError(one_line(found.doubts[0], 300))
    for column, tested in known.categories.items():
        if new := sorted(found.values.get(column, set()) - set(tested)):
            raise DeclinedError(f'the column {column} has the new value "{one_line(new[0], 60)}"')
    _check_constants(use, found)
    return found


def _check_constants(use: FileUse, found: LayoutSummary) -> None:
    """Code that looks for "void" finds no "Void", however many other values the column has."""
    spellings = {folded(constant) for constant in use.constants} - {"", *map(folded, found.values)}
    constants = {constant.casefold() if use.ignores_case else constant for constant in use.constants}
    read = use.columns_read(list(found.values)) if spellings else set()
    for column in sorted(read):
        for value in found.values[column]:
            if (value.casefold() if use.ignores_case else value) not in constants and folded(value) in spellings:
                raise DeclinedError(f'the column {column} has the new spelling "{one_line(value, 60)}"')


def _unmatched(given: Mapping[str, Layout], known: Sequence[Layout]) -> str | None:
    left, odd = list(known), []
    for name, layout in given.items():
        if twin := next((other for other in left if not difference(name, layout, other)), None):
            left.remove(twin)
        else:
            odd.append(name)
    if not odd:
        return None
    layout = given[odd[0]]
    columns = [list(table.columns) for table in layout.tables]
    nearest = max(
        left, key=lambda other: ([list(t.columns) for t in other.tables] == columns, other.format == layout.format)
    )
    return difference(odd[0], layout, nearest)


def fill(skill: Skill, text: str, workshop: Workshop) -> Arguments | None:
    """One constrained call for the arguments."""
    if not skill.parameters:
        return {}
    properties = {parameter.name: {"type": parameter.type} for parameter in skill.parameters}
    reply = workshop.ask_for("coder", render("skills/prompts/fill", skill=skill, task=text), object_of(properties))
    try:
        return (
            {parameter.name: parameter.read(reply[parameter.name]) for parameter in skill.parameters} if reply else None
        )
    except ValueError:
        return None

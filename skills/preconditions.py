"""Work out a skill's preconditions from its tests, and hold a task to them. Code decides; a model only finds values."""

from collections.abc import Mapping, Sequence

from evomagentic.core.clipping import one_line
from evomagentic.core.learner import Workshop
from evomagentic.core.schemas import object_of
from evomagentic.core.templates import render
from evomagentic.skills import wording
from evomagentic.skills.inspection import literals
from evomagentic.skills.layouts import Survey, difference, survey
from evomagentic.skills.skill import Arguments, Case, Layout, Preconditions, Skill
from evomagentic.skills.slots import check_value, slot_of
from evomagentic.skills.wording import DeclinedError

_MOST_CATEGORIES = 12


def with_preconditions(skill: Skill, cases: Sequence[Case]) -> Skill:
    wordings, surveys = wording.wordings_of(cases), [survey(case.files) for case in cases]
    seen: dict[str, set[str]] = {}
    for column, values in (item for found in surveys for item in found.values.items()):
        seen.setdefault(column, set()).update(values)
    mentioned = literals(skill.code)
    layouts = {str(group): group for found in surveys if (group := tuple(sorted(found.layouts.values(), key=str)))}
    known = Preconditions(
        wordings=wordings,
        neutral=wording.neutral_sentences(wordings),
        slots={parameter.name: slot_of(parameter, cases, surveys, skill.code) for parameter in skill.parameters},
        file_names=tuple(sorted(set.intersection(*(set(case.files) for case in cases)))),
        layouts=tuple(layouts.values()) + (((),) if not all(case.files for case in cases) else ()),
        categories={
            column: tuple(sorted(values))
            for column, values in seen.items()
            if len(values) <= _MOST_CATEGORIES and any(value.casefold() in mentioned for value in values if value)
        },
    )
    return skill.model_copy(update={"preconditions": known})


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
    found = check_files(known, files)
    if arguments is None:
        arguments = {} if not skill.parameters else fill(skill, text, workshop) if workshop else None
        if arguments is None or not wording.fits(text, arguments, known):
            raise wording.unfamiliar(text, known)
    check_arguments(known, arguments, files, found)
    return arguments


def check_arguments(known: Preconditions, arguments: Arguments, files: Mapping[str, bytes], found: Survey) -> None:
    for name, value in arguments.items():
        check_value(name, value, known.slots[name], files, found)


def check_files(known: Preconditions, files: Mapping[str, bytes]) -> Survey:
    if missing := [name for name in known.file_names if name not in files]:
        raise DeclinedError(f"it has no file {missing[0]}")
    alike = [group for group in known.layouts if len(group) == len(files)]
    if not alike:
        raise DeclinedError(f"it has {len(files)} files, not {len(known.layouts[0])}")
    found = survey(files)
    if all(faults := [_unmatched(found.layouts, group) for group in alike]):
        raise DeclinedError(one_line(str(faults[0]), 300))
    for column, tested in known.categories.items():
        if new := sorted(found.values.get(column, set()) - set(tested)):
            raise DeclinedError(f'the column {column} has the new value "{one_line(new[0], 60)}"')
    return found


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

"""Work out a skill's preconditions from its tests, and hold a task to them. Code decides; a model only finds values."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from evomagentic.backends.files.tables import Table
from evomagentic.core.clipping import one_line
from evomagentic.core.learner import Workshop
from evomagentic.core.schemas import object_of
from evomagentic.core.templates import render
from evomagentic.skills import chore_measures, wording
from evomagentic.skills.chore_profile import Layout, Measure, Profile, readings_of
from evomagentic.skills.layouts import FileUse, Inputs, arranged, as_tested
from evomagentic.skills.running import call, failure, has_same_result, in_its_encoding, laid_out, tested
from evomagentic.skills.skill import Arguments, Case, Preconditions, Skill
from evomagentic.skills.slots import check_value, slot_of
from evomagentic.skills.wording import DeclinedError


def with_preconditions(skill: Skill, cases: Sequence[Case], workshop: Workshop | None = None) -> Skill:
    """The skill, with all that its tests show it to be right for. What a person added to its profile stays.

    With a workshop the tests are run, so that the profile covers what they make too.
    """
    wordings, (profile, inputs) = wording.wordings_of(cases), _profile(skill, cases, workshop)
    always = set.intersection(*(set(case.files) for case in cases))
    known = Preconditions(
        wordings=wordings,
        neutral=wording.neutral_sentences(wordings),
        slots={parameter.name: slot_of(parameter, cases, inputs, skill.code) for parameter in skill.parameters},
        file_names=tuple(sorted(name for name in always if name in skill.code)),
        makes=tuple(cases[0].made),
        usual=cases[0].arguments,
        profile=profile,
    )
    return skill.model_copy(update={"preconditions": known})


def with_profile(skill: Skill, profile: Profile) -> Skill:
    return skill.model_copy(update={"preconditions": skill.preconditions.model_copy(update={"profile": profile})})


def up_to_date(skill: Skill, cases: Callable[[], Sequence[Case]]) -> Skill:
    """A stored skill, with a profile of its tests' files if it has none. If they are unreadable, it takes no file."""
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
                layouts[key] = _proven(own, skill.code, case, workshop) if workshop and case.files else key
        update = {"layouts": tuple(dict.fromkeys(layouts.values())), "in_folder": in_folder}
        profile = profile.model_copy(update=update | {"complete": workshop is not None})
        inputs = [arranged(case.files, use, profile) for case, use in zip(cases, uses, strict=True)]
        measures: list[Measure] = []
        for case, use, given in zip(cases, uses, inputs, strict=True):
            measures += chore_measures.of_inputs(given, use, case.today, tested=True)
            if workshop and case.files and (result := tested(skill.code, case, workshop, profile)).answer:
                measures += chore_measures.of_results(result.answer, result.files, given, use)
    return profile.model_copy(update={"tested": readings_of(measures)}), inputs


def _proven(inputs: Inputs, code: str, case: Case, workshop: Workshop) -> tuple[Layout, ...]:
    """The layouts of a test's files, after two experiments, since reading the code settles neither question.

    Is the result the same with the columns that the code does not name left empty? Does it change, with no error, when
    one of several like files is left out?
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
    check_values(skill, arguments, check_files(skill, arguments, files), unstated)


def check_values(skill: Skill, arguments: Arguments, inputs: Inputs, unstated: Collection[str] = ()) -> None:
    """Raises DeclinedError unless the values are like those that the skill was tested on, and the files have them."""
    for name, value in arguments.items():
        if not (skill.preconditions.slots[name].in_names and name in unstated):
            check_value(name, value, skill.preconditions.slots[name], inputs)


def check_files(skill: Skill, arguments: Arguments, files: Mapping[str, bytes]) -> Inputs:
    """The files as the code gets them. Raises DeclinedError unless they are like those that it was tested on."""
    profile, use = skill.preconditions.profile, FileUse(skill.code, arguments.values())
    with in_its_encoding(profile):
        inputs = laid_out(skill, use, files)
        if differences := profile.differences(chore_measures.of_inputs(inputs, use)):
            raise DeclinedError(one_line(differences[0], 300))
    return inputs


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

"""Make a skill from one run, for `skills save`. A model is asked only if the run's program needs repair."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from evomagentic.backends.files import documents
from evomagentic.backends.files.table_notes import describe
from evomagentic.backends.files.tables import tables_in
from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.log import Log
from evomagentic.backends.storage.runs import StoredRun
from evomagentic.backends.storage.traces import Traces
from evomagentic.core.clipping import clip
from evomagentic.core.episode import Episode
from evomagentic.core.learner import TEACHER, Workshop
from evomagentic.core.programs import fenced, program_in
from evomagentic.core.redaction import REDACTED
from evomagentic.core.templates import render
from evomagentic.core.text import stated_encoding
from evomagentic.core.trace import Trace
from evomagentic.skills.chore_profile import Profile
from evomagentic.skills.chore_values import arguments_for
from evomagentic.skills.chores import NotRepeatableError, draft_of
from evomagentic.skills.examples import asked_for, fact_ids, holds_a_secret, made_by, outside_help, programs_of
from evomagentic.skills.gate import GateEvidence, RejectedError, examine
from evomagentic.skills.inspection import MODULES
from evomagentic.skills.layouts import FileUse, MissingColumnsError, arranged
from evomagentic.skills.library import Entry, Library
from evomagentic.skills.made_files import in_words
from evomagentic.skills.preconditions import with_preconditions, with_profile
from evomagentic.skills.running import failure, read_attachments, tested
from evomagentic.skills.skill import Case, Contents, Skill, same_answer
from evomagentic.skills.uses import TRUSTED_AFTER
from evomagentic.skills.wording import DeclinedError

_LARGEST_SAVED_FILES = 50_000_000
_MOST_KEPT_TESTS, _REPAIRS, _MOST_SHOWN = 7, 2, 6
_CORRECTION = re.compile(r"That was wrong: (.*?)\nPut it right\..*", re.DOTALL)
"""Matches the message in which the command passes a user's correction to the model."""


class Saved(NamedTuple):
    """A skill, its tests, and the tests of its last version that it does not pass, each with the reason."""

    skill: Skill
    cases: list[Case]
    lost: list[tuple[Case, str]]


class _Step(NamedTuple):
    """One run of a conversation."""

    episode: Episode
    trace: Trace


def skill_from(home: Home, library: Library, run: StoredRun, name: str, old: Entry | None, workshop: Workshop) -> Saved:
    """Make a trusted skill that repeats a run, and passes as many of the tests of `old` as it can.

    A follow-up is saved together with the runs that led to it. Raises NotRepeatableError with the reason.
    """
    if run.task.workspace or run.task.check:
        raise NotRepeatableError("it worked in a workspace or with a check, and a skill has only its attachments")
    before, steps = _steps(home, library, run)
    if helper := next(filter(None, (outside_help(*step) for step in steps)), None):
        raise NotRepeatableError(f"it used {helper}, which a program cannot")
    if run.result.used.skill:
        raise NotRepeatableError(f"the skill {run.result.used.skill} answered it already")
    programs = [code for step in steps for code in programs_of(*step)]
    case, episode = _case(home, before, steps, programs), steps[-1].episode
    profile = old.skill.preconditions.profile if old else Profile()
    profile = profile.model_copy(update={"encoding": stated_encoding.get() or profile.encoding})
    about = {
        "name": name,
        "types": (episode.typing.id or name,),
        "facts": fact_ids(episode.used.memories),
        "head_start": TRUSTED_AFTER,
    }
    earlier = [one for one in (library.cases(old) if old else []) if one.run_id != run.id and not _is_wrong(home, one)]
    saved: list[Saved] = []
    for repairs in range(1 + _REPAIRS):
        try:
            saved.append(built := _built(case, programs, about, profile, earlier[:_MOST_KEPT_TESTS], workshop))
            # Another result for an earlier file may be just what the user wanted. An error is not.
            crashed = ((one, why) for one, why in built.lost if not tested(built.skill.code, one, workshop).answer)
            older, fault = next(crashed, (None, ""))
        except (NotRepeatableError, RejectedError) as error:
            older, fault = None, str(error)
        if not fault or repairs == _REPAIRS:
            break
        if not (program := _repaired(case, programs, fault, (older, old.skill) if older and old else None, workshop)):
            break
        programs = [program]
    if not saved:
        raise NotRepeatableError(fault)
    return min(saved, key=lambda one: len(one.lost))


def _is_wrong(home: Home, case: Case) -> bool:
    return bool(case.run_id and home.runs.has(case.run_id) and home.runs.find(case.run_id).result.correct is False)


def _built(
    case: Case,
    programs: Sequence[str],
    about: dict[str, object],
    profile: Profile,
    earlier: list[Case],
    workshop: Workshop,
) -> Saved:
    draft, values = draft_of(case, programs, workshop)
    skill, cases, lost = with_profile(draft.skill.model_copy(update=about), profile), list(draft.cases), []
    profile = with_preconditions(skill, cases, workshop).preconditions.profile if earlier else profile
    for one in earlier:
        test, renaming = one.with_arguments(arguments_for(values, one)).as_held_out(), profile
        for _ in test.files:  # Each of its files may have had other names for the columns.
            with suppress(DeclinedError):
                try:
                    arranged(test.files, FileUse(skill.code, test.arguments.values()), renaming)
                except MissingColumnsError as error:
                    renaming = renaming.naming(error.likely)
        fault = failure(skill.code, test, workshop, renaming)
        if fault := fault or "one makes files, and the other only answers" * (bool(case.made) != bool(test.made)):
            lost.append((test, fault.partition("): ")[2] or fault))
        else:
            cases, profile = [*cases, test], renaming
    return Saved(examine(with_profile(skill, profile), cases, GateEvidence(), workshop), cases, lost)


def _repaired(
    case: Case, programs: Sequence[str], fault: str, older: tuple[Case, Skill] | None, workshop: Workshop
) -> str | None:
    """Ask the model for a better program. `older` is an earlier test that fails, and the skill that passed it."""
    prompt = render(
        "skills/chore_repair",
        case=case,
        files=list(_shown(case)),
        results=[in_words(name, contents) for name, contents in case.made.items()],
        program=programs and fenced(clip("\n\n".join(programs[-4:]), 20_000)),
        fault=f"it fails on earlier files: {fault}" if older else fault.rstrip("."),
        earlier=older and fenced(older[1].code),
        earlier_files=older and list(_shown(older[0])),
        sandbox=workshop.sandbox,
        modules=", ".join(sorted(MODULES)),
    )
    return program_in(workshop.ask(TEACHER, prompt) or "")


def _shown(case: Case) -> Iterator[str]:
    """Previews of a test's first files, as a program reads them."""
    for name in list(case.files)[:_MOST_SHOWN]:
        for table in (tables := tables_in(name, case.files[name])):
            yield "\n".join([*describe(table, name, len(tables) > 1), *(clip(str(row), 300) for row in table.rows[:3])])
        if not tables:
            yield f'read_text("{name}") gives:\n{clip(str(documents.texts_of({name: case.files[name]})[name]), 1500)}'
    if len(case.files) > _MOST_SHOWN:
        yield f"And {len(case.files) - _MOST_SHOWN} more files: {clip(', '.join(list(case.files)[_MOST_SHOWN:]), 500)}"


def _steps(home: Home, library: Library, run: StoredRun) -> tuple[list[str], list[_Step]]:
    """Split a conversation at its last attachment: the messages just before it, and the runs from there on."""
    thread = [one for one in home.runs.conversation(run) if one.status == "done"]
    start = max((number for number, one in enumerate(thread) if one.task.files), default=0)
    worked = max((n + 1 for n, one in enumerate(thread[:start]) if one.task.files or one.result.files), default=0)
    steps = []
    for one in thread[start:]:
        event = Log(home.engine, run.namespace).standing(one.id)
        trace = Traces(library.connection, run.namespace).get(one.id)
        if not (event and event.episode and trace):
            raise NotRepeatableError("its programs were not recorded. Run it once more")
        steps.append(_Step(event.episode, trace))
    return [one.task.text for one in thread[worked:start]], steps


def _request(before: list[str], texts: list[str], work: str) -> str:
    """Join a conversation's messages into one request.

    A user who forgot the attachment sends it with a message such as "Here it is". Then the earlier message, which has
    more words in common with the program, is the request.
    """

    def relevance(text: str) -> tuple[int, int]:
        return sum(word[:5] in work for word in set(re.findall(r"\w{4,}", text.casefold()))), len(text)

    first, *later = texts
    asked = [text for text in before if relevance(text) > relevance(first)][-1:]
    asked += [first] if relevance(first)[0] or not asked else []
    return "\n".join([*asked, *(_CORRECTION.sub(r"\1", text) for text in later)])


def _case(home: Home, before: list[str], steps: Sequence[_Step], programs: Sequence[str]) -> Case:
    last = steps[-1]
    names = list(last.episode.attachments)
    if steps[0].trace.history:  # Files from earlier in the conversation may have been for other tasks.
        names = [name for name in names if any(name in code for code in programs)] or names
    paths = dict(zip(names, home.attachments(last.episode.folder, names), strict=True))
    try:
        files = read_attachments(paths, _LARGEST_SAVED_FILES)
    except DeclinedError as error:
        raise NotRepeatableError(str(error)) from error
    made: dict[str, Contents] = {}
    for step in steps:
        if (found := made_by(home, step.episode.run_id, asked_for(step.trace))) is None:
            raise NotRepeatableError("the files that it made are over 5 MB, or their copies have been pruned")
        made |= found
    work = re.sub("|".join(map(re.escape, names)), "", "\n".join([*programs, *made])).casefold()
    task = _request(before, [step.episode.task for step in steps], work)
    if REDACTED in task or any(map(holds_a_secret, files.values())):
        raise NotRepeatableError("its request or its files hold a secret, which would be kept in the skill's test")
    answer = last.episode.answer if made else _printed_answer(last)
    run_id, today = last.episode.run_id, f"{last.trace.time:%Y-%m-%d}"
    try:
        return Case(task=task, files=files, answer=answer or "Done.", made=made, today=today, run_id=run_id)
    except ValueError as error:
        raise NotRepeatableError("one of its files has a name that a test cannot hold") from error


def _printed_answer(step: _Step) -> str:
    """The output of the run's last program. Raises NotRepeatableError if the answer did not come from there."""
    outputs = [one.output.strip() for one in step.trace.programs if one.ok and one.agent != "tester"]
    stated = step.episode.answer.strip().rpartition("\n")[2].strip("*. ")
    if outputs and (same_answer(outputs[-1], step.episode.answer) or stated in outputs[-1]):
        return outputs[-1]
    raise NotRepeatableError("it made no file, and no program printed its answer. Ask for the result in a file")

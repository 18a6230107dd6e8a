"""Make a skill of one run, because a person asks for it."""

from collections.abc import Sequence
from dataclasses import dataclass

from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.log import Log
from evomagentic.backends.storage.runs import StoredRun
from evomagentic.backends.storage.traces import Traces
from evomagentic.core.episode import FACT_ID, Episode
from evomagentic.core.learner import Workshop
from evomagentic.core.redaction import REDACTED
from evomagentic.core.trace import Trace
from evomagentic.skills.chore_values import RequestValue, arguments_for
from evomagentic.skills.chores import NotRepeatableError, draft_of
from evomagentic.skills.examples import asked_for, holds_a_secret, made_by, outside_help, programs_of
from evomagentic.skills.gate import GateEvidence, RejectedError, examine
from evomagentic.skills.library import Entry, Library
from evomagentic.skills.running import failure
from evomagentic.skills.skill import Case, Contents, Skill, same_answer
from evomagentic.skills.uses import TRUSTED_AFTER

LARGEST_FILES = 50_000_000
_MOST_KEPT_TESTS = 7


@dataclass(frozen=True)
class _Step:
    """One run of a conversation."""

    episode: Episode
    trace: Trace


def skill_from(
    home: Home, library: Library, run: StoredRun, name: str, old: Entry | None, workshop: Workshop
) -> tuple[Skill, list[Case]]:
    """A trusted skill that does the run again, and its tests. Those of `old` stay where the new code passes them.

    A follow-up counts together with what led to it, back to where files were last attached.
    Raises NotRepeatableError with the reason.
    """
    if run.task.workspace or run.task.check:
        raise NotRepeatableError("it worked in a workspace or with a check, and a skill has only its attachments")
    steps = _steps(home, library, run)
    if helper := next(filter(None, (outside_help(step.episode, step.trace) for step in steps)), None):
        raise NotRepeatableError(f"it used {helper}, which a program cannot")
    if run.result.used.skill:
        raise NotRepeatableError(f"the skill {run.result.used.skill} answered it already")
    programs = [code for step in steps for code in programs_of(step.episode, step.trace)]
    draft, values = draft_of(_case(home, steps, programs), programs, workshop)
    episode = steps[-1].episode
    about = {
        "name": name,
        "types": (episode.typing.id or name,),
        "facts": tuple(sorted(filter(FACT_ID.fullmatch, episode.used.memories))),
        "head_start": TRUSTED_AFTER,
    }
    skill = draft.skill.model_copy(update=about)
    cases = [*draft.cases, *_still_passed(skill, values, library.cases(old) if old else [], run.id, workshop)]
    try:
        return examine(skill, cases, GateEvidence(), workshop), cases
    except RejectedError as error:
        raise NotRepeatableError(str(error)) from error


def _steps(home: Home, library: Library, run: StoredRun) -> list[_Step]:
    thread = [one for one in home.runs.conversation(run) if one.status == "done"]
    start = max((number for number, one in enumerate(thread) if one.task.files), default=0)
    steps = []
    for one in thread[start:]:
        event = Log(home.engine, run.namespace).standing(one.id)
        trace = Traces(library.connection, run.namespace).get(one.id)
        if not (event and event.episode and trace):
            raise NotRepeatableError("its programs were not recorded. Run it once more")
        steps.append(_Step(event.episode, trace))
    return steps


def _case(home: Home, steps: Sequence[_Step], programs: Sequence[str]) -> Case:
    last = steps[-1]
    names = list(last.episode.attachments)
    if steps[0].trace.history:  # Some were attached for other things, earlier in the conversation.
        names = [name for name in names if any(name in code for code in programs)] or names
    paths = home.attachments(last.episode.folder, names)
    if unusable := [path.name for path in paths if not path.is_file() or path.is_symlink()]:
        raise NotRepeatableError(f"{unusable[0]} is not a plain file, or its copy has been pruned")
    if sum(path.stat().st_size for path in paths) > LARGEST_FILES:
        raise NotRepeatableError(f"its files are over {LARGEST_FILES // 10**6} MB. Run it on a smaller export first")
    files = {path.name: path.read_bytes() for path in paths}
    task = "\n".join(step.episode.task for step in steps)
    if REDACTED in task or any(map(holds_a_secret, files.values())):
        raise NotRepeatableError("its request or its files hold a secret, which would be kept in the skill's test")
    made: dict[str, Contents] = {}
    for step in steps:
        if (found := made_by(home, step.episode.run_id, asked_for(step.trace))) is None:
            raise NotRepeatableError("the files that it made are over 5 MB, or their copies have been pruned")
        made |= found
    answer = last.episode.answer if made else _printed_answer(last)
    try:
        return Case(task=task, files=files, answer=answer or "Done.", made=made, run_id=last.episode.run_id)
    except ValueError as error:
        raise NotRepeatableError("one of its files has a name that a test cannot hold") from error


def _printed_answer(step: _Step) -> str:
    """What its last program printed, if that is where the answer came from."""
    outputs = [one.output.strip() for one in step.trace.programs if one.ok and one.agent != "tester"]
    stated = step.episode.answer.strip().rpartition("\n")[2].strip("*. ")
    if outputs and (same_answer(outputs[-1], step.episode.answer) or stated in outputs[-1]):
        return outputs[-1]
    raise NotRepeatableError("no program printed its answer")


def _still_passed(
    skill: Skill, values: list[RequestValue], cases: Sequence[Case], run_id: str, workshop: Workshop
) -> list[Case]:
    others = [case for case in cases if case.run_id != run_id and bool(case.made)][:_MOST_KEPT_TESTS]
    again = (case.model_copy(update={"arguments": arguments_for(values, case), "held_out": True}) for case in others)
    return [case for case in again if not failure(skill.code, case, workshop)]

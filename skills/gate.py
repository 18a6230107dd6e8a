"""The checks that a skill has to pass before it may run. The free ones come first, and the critic last.

Of a skill that calls the user's tools, only the code is checked here. `replay_tests.py` replays its recorded runs.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from evomagentic.core.clipping import one_line
from evomagentic.core.learner import Workshop
from evomagentic.core.programs import fenced
from evomagentic.core.schemas import TEXT, object_of
from evomagentic.core.templates import render
from evomagentic.skills.inspection import fault_in, has_its_answers, pasted_result
from evomagentic.skills.preconditions import admit, check_inputs, with_preconditions
from evomagentic.skills.running import failure, repeats
from evomagentic.skills.skill import Case, Skill
from evomagentic.skills.wording import DeclinedError

PASS_MARK = 0.8

_ADDED_CONDITIONS = ("excluding the last one", "but only the first half")
_REVIEW = object_of(review=TEXT, score={"type": "number"})


class RejectedError(Exception):
    """The message says which check failed, and how."""


@dataclass(frozen=True)
class GateEvidence:
    """What the home knows that the skill's author did not."""

    held_out: int = 0
    """How many of the skill's tests have to be hidden from its author."""
    verified: Sequence[Case] = ()
    """Tasks with a confirmed answer. The skill may decline them, but must not get one wrong."""
    refuted: Sequence[Case] = ()
    """Tasks with an answer that was marked as wrong. The skill must not give that answer again."""
    foreign: Sequence[Case] = ()
    """Tasks of other types. The skill has to decline them, unless it gets them right."""
    inherited: Sequence[Case] = ()
    """The tests of the version that the skill replaces."""
    rivals: Sequence[Skill] = ()


def gate(skill: Skill, cases: Sequence[Case], evidence: GateEvidence, workshop: Workshop) -> tuple[Skill, str]:
    """Run every check. Return the skill with its preconditions, and the critic's review. Raises RejectedError."""
    skill, unseen = examine(skill, cases, evidence, workshop), sum(case.held_out for case in cases)
    cases = [_typed(skill, case) for case in cases]
    prompt = render("skills/prompts/review", skill=skill, code=fenced(skill.code), cases=cases, unseen=unseen)
    reply = workshop.ask_for("critic", prompt, _REVIEW) or {"review": "It gave no usable verdict.", "score": 0}
    score = re.match(r"\d+(\.\d+)?", str(reply["score"]))
    review = f"the critic scored it {reply['score']}: {one_line(str(reply['review']), 400)}"
    if not score or not PASS_MARK <= float(score[0]) <= 1:
        raise RejectedError(review)
    return skill, review


def examine(skill: Skill, cases: Sequence[Case], evidence: GateEvidence, workshop: Workshop) -> Skill:
    """Run the checks that call no model, and return the skill with its preconditions. Raises RejectedError."""
    if fault := _fault_in_the_code(skill):
        raise RejectedError(f"its code is refused: {fault}")
    # A skill that was exported without its tests keeps the preconditions that it came with.
    if skill.tools or (skill.templates and not cases):
        return skill
    cases = [_typed(skill, case) for case in cases]
    if not cases or len({bool(case.made) for case in cases}) > 1:
        raise RejectedError("it needs two tests with different answers, or tests that all have files to make")
    if len({case.outcome for case in cases}) < 2:
        # One test will do where a person has vouched for it, or where it has files to work from.
        if not (skill.head_start or cases[0].made or cases[0].files):
            raise RejectedError("it needs two tests with different answers, or it could be one hard-coded answer")
        if fault := pasted_result(skill.code, cases[0]):
            raise RejectedError(f"it needs two tests with different answers, since {fault}")
    if sum(case.held_out for case in cases) < evidence.held_out:
        raise RejectedError(f"it needs {evidence.held_out} tests that its author was not shown")
    if not cases[0].made and has_its_answers(skill, cases):
        raise RejectedError("its tests' answers are hard-coded in it")
    try:
        skill = with_preconditions(skill, cases, workshop)
    except DeclinedError as error:
        raise RejectedError(f"a test's file is not usable: {error}") from error
    if fault := next(_faults(skill, cases, evidence, workshop), None):
        raise RejectedError(fault)
    return skill


def _fault_in_the_code(skill: Skill) -> str | None:
    if not skill.tools:
        return fault_in(skill)
    from evomagentic.skills.induction import function

    return function.fault_in(skill)


def _typed(skill: Skill, case: Case) -> Case:
    if case.arguments.keys() != {parameter.name for parameter in skill.parameters}:
        raise RejectedError(f'the test "{one_line(case.task, 60)}" does not have one argument for each parameter')
    try:
        return case.with_arguments({p.name: p.read(case.arguments[p.name]) for p in skill.parameters})
    except ValueError as error:
        raise RejectedError(f'in the test "{one_line(case.task, 60)}", {error}') from error


def _faults(skill: Skill, cases: Sequence[Case], evidence: GateEvidence, workshop: Workshop) -> Iterator[str]:
    fails = partial(failure, skill.code, workshop=workshop, profile=skill.preconditions.profile)
    for case in cases:
        if fault := fails(case):
            yield f"it fails {'a test that its author was not shown' if case.held_out else 'a test'}: {fault}"
    admitted = []
    for case in cases:
        if read := taken(skill, case):
            admitted.append(case)
            if read.arguments != case.arguments and fails(read):
                yield f'it reads the wrong arguments from the test "{one_line(case.task, 80)}"'
    if not admitted:
        yield _why_no_test_is_taken(skill, cases[0])
    for case in evidence.inherited:
        if case not in admitted and not answers(skill, case, workshop):
            yield f'it does not pass a test that the last version did: "{one_line(case.task, 80)}"'
    for kind, others in (("a verified answer", evidence.verified), ("a task of another type", evidence.foreign)):
        for case in filter(None, (taken(skill, case) for case in others)):
            if fault := fails(case):
                yield f"it gets {kind} wrong: {fault}"
    for case in filter(None, (taken(skill, case) for case in evidence.refuted)):
        if repeats(skill.code, case, workshop):
            yield f"it repeats an answer that was marked as wrong, in run {case.run_id}"
    for miss in (miss for case in admitted[:3] for miss in _near_misses(case)):
        if taken(skill, miss):
            yield f'it does not decline the near miss "{one_line(miss.task, 120)}"'
    for rival in evidence.rivals:
        if rival.code and all(answers(rival, case, workshop) for case in cases):
            yield f"it is a duplicate of {rival.name}, which passes all of its tests"


def _why_no_test_is_taken(skill: Skill, case: Case) -> str:
    try:
        check_inputs(skill, case.arguments, case.files)
    except DeclinedError as error:
        return f"it would decline its own tests, since {error}"
    return "no test shows where its arguments stand in the task. Add one whose values each appear once"


def taken(skill: Skill, case: Case) -> Case | None:
    """The case with the arguments that the skill reads from its task without a model. None if it declines."""
    try:
        return case.with_arguments(admit(skill, case.task, case.files))
    except DeclinedError:
        return None


def answers(skill: Skill, case: Case, workshop: Workshop) -> bool:
    """Whether the skill takes the case's task and gets it right."""
    bound = taken(skill, case)
    return bound is not None and not failure(skill.code, bound, workshop, skill.preconditions.profile)


def _near_misses(case: Case) -> Iterator[Case]:
    """Variants of a test that the skill has to decline: a condition is added after each value, or at the end."""
    spelt = [text for value in case.arguments.values() if (text := str(value)) in case.task]
    yield case.model_copy(update={"task": f"{case.task} and write it in upper case"})
    for added in _ADDED_CONDITIONS:
        texts = [f"{case.task} {added}", *(case.task.replace(text, f"{text} {added}", 1) for text in spelt)]
        yield from (case.model_copy(update={"task": text}) for text in texts)

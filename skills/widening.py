"""A skill's code may be right for a task that its preconditions declined. Then that task can become a test."""

import re
from collections.abc import Sequence

from evomagentic.core.learner import Workshop
from evomagentic.skills import wording
from evomagentic.skills.preconditions import fill
from evomagentic.skills.running import call
from evomagentic.skills.skill import Case, Skill, same_answer


def new_tests(skill: Skill, cases: Sequence[Case], confirmed: Sequence[Case], workshop: Workshop) -> list[Case]:
    """For the first of the confirmed tasks.

    A condition may happen to change nothing in one task. So words that are new to the skill have to be borne out by
    a second task with another answer, and those that narrow or turn a question never are.
    """
    latest, *earlier = confirmed
    tested = {word for case in cases for word in _words(case.task)}
    if wording.QUALIFIERS.intersection(_words(latest.task)) - tested:
        return []
    new = _new_words(skill, latest, tested)
    second = next((case for case in earlier if new <= _words(case.task) and case.answer != latest.answer), None)
    if (new and second is None) or (test := _passed(skill, latest, workshop)) is None:
        return []
    if not new or second is None:
        return [test]
    if (other := _passed(skill, second, workshop)) is None:
        return []
    return [test, other] if _new_words(skill, second, tested) <= new else [test]


def _words(text: str) -> set[str]:
    return set(wording.gist(text))


def _new_words(skill: Skill, case: Case, tested: set[str]) -> set[str]:
    """Numbers, and names within a sentence, are taken for values."""
    if wording.bound(case.task, skill.parameters, skill.preconditions) is not None:
        return set()
    return _words(re.sub(r"\S*\d\S*|(?<=[\w,] )[A-Z]\S*", " ", case.task)) - tested


def _passed(skill: Skill, case: Case, workshop: Workshop) -> Case | None:
    arguments = wording.bound(case.task, skill.parameters, skill.preconditions)
    if arguments is None and (arguments := fill(skill, case.task, workshop)) is None:
        return None
    answer = call(skill.code, arguments, case.files, workshop).answer or ""
    # The new words may be about nothing but capitals.
    right = same_answer(answer, case.answer) and (answer == case.answer or answer.lower() != case.answer.lower())
    return case.model_copy(update={"arguments": arguments, "held_out": True}) if right else None

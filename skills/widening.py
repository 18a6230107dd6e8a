"""A skill's code may be right for a task that its preconditions declined. Then that task can become a test."""

import re
from collections.abc import Sequence

from evomagentic.core.learner import Workshop
from evomagentic.skills import wording
from evomagentic.skills.preconditions import fill
from evomagentic.skills.running import failure, tested
from evomagentic.skills.skill import Case, Skill

_MOST_TRIED = 5


def new_tests(skill: Skill, cases: Sequence[Case], confirmed: Sequence[Case], workshop: Workshop) -> list[Case]:
    """Of the confirmed tasks, if the first is among them.

    A condition may happen to change nothing in one task. So each word that is new to the skill has to be borne out by
    a second task with another answer, and one that narrows or turns a question never is.
    """
    known_words = {word for case in cases for word in _words(case.task)}
    pool = [case for case in confirmed if case.run_id not in {known.run_id for known in cases}]
    pool = [case for case in pool if not _turned(case, known_words)]

    def borne_out(case: Case, others: Sequence[Case]) -> bool:
        seen = {word for other in others if other.outcome != case.outcome for word in _words(other.task)}
        return _new_words(skill, case, known_words) <= seen

    if confirmed[0] not in pool or not borne_out(confirmed[0], pool):
        return []
    new = _new_words(skill, confirmed[0], known_words)
    witnesses = [case for case in pool if case is confirmed[0] or new & _words(case.task)][:_MOST_TRIED]
    passing = [test for case in witnesses if (test := _passed(skill, case, workshop))]
    return [case for case in passing if borne_out(case, passing)]


def lacks_only_wording(skill: Skill, cases: Sequence[Case], case: Case, workshop: Workshop) -> bool:
    """Whether more such tasks would widen the skill, so that a second one would be a duplicate."""
    known_words = {word for known in cases for word in _words(known.task)}
    return not _turned(case, known_words) and _passed(skill, case, workshop) is not None


def _turned(case: Case, known_words: set[str]) -> bool:
    return bool(wording.QUALIFIERS.intersection(_words(case.task)) - known_words)


def _words(text: str) -> set[str]:
    return set(wording.gist(text))


def _new_words(skill: Skill, case: Case, known_words: set[str]) -> set[str]:
    """Numbers, and names within a sentence, are taken for values."""
    if wording.bound(case.task, skill.parameters, skill.preconditions) is not None:
        return set()
    return _words(re.sub(r"\S*\d\S*|(?<=[\w,] )[A-Z]\S*", " ", case.task)) - known_words


def _passed(skill: Skill, case: Case, workshop: Workshop) -> Case | None:
    """The case as a test, if the code gets it right, whatever the preconditions say."""
    arguments = wording.bound(case.task, skill.parameters, skill.preconditions)
    if arguments is None and (arguments := fill(skill, case.task, workshop)) is None:
        return None
    test = case.model_copy(update={"arguments": arguments, "held_out": True})
    if failure(skill.code, test, workshop):
        return None
    answer = tested(skill.code, test, workshop).answer or ""
    # The new words may be about nothing but capitals.
    return test if answer == case.answer or answer.lower() != case.answer.lower() else None

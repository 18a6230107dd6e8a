"""When a skill that the operator's runs taught, as in `evolve`, may answer somebody else's request."""

import ast
from collections.abc import Sequence

from evomagentic.core.learner import Situation
from evomagentic.core.words import borrowed_words, stems
from evomagentic.skills import wording
from evomagentic.skills.library import CALLS_TOOLS, Entry, Library
from evomagentic.skills.skill import Case, Skill


def lendable(library: Library, situation: Situation) -> list[Entry]:
    """The operator's learned skills that can take this request and show its subject nothing of their own tasks.

    The request has to be in one of the skill's wordings, so that code reads its values and no model is shown the skill.
    Whatever the skill's name, parameters and constants took from its tests has to be in the request as well.
    """
    if situation.store.subject is None:
        return []
    text, found = situation.task.text, []
    known = stems(" ".join([text, *situation.inputs]))
    for entry in library.own(None, ~CALLS_TOOLS):
        skill = entry.skill
        if entry.shared or not skill.code or wording.bound(text, skill.parameters, skill.preconditions) is None:
            continue
        if library.standing(entry).state == "serving" and _particular(skill, library.cases(entry)) <= known:
            found.append(entry)
    return found


def _particular(skill: Skill, cases: Sequence[Case]) -> set[str]:
    """The words of its tests that could come out in an answer or a run's record. Every program has a 0, 1 or 2."""
    tree = ast.parse(skill.code)
    docstrings = [node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)]
    constants = [
        str(node.value) for node in ast.walk(tree) if isinstance(node, ast.Constant) and node not in docstrings
    ]
    visible = " ".join([skill.name, *(parameter.name for parameter in skill.parameters), *constants])
    texts = (text for case in cases for text in (case.task, case.answer, *case.files, *case.made))
    contents = (content.decode(errors="replace") for case in cases for content in case.files.values())
    return {word for text in (*texts, *contents) for word in borrowed_words(visible, text)} - {"0", "1", "2"}

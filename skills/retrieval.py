"""Find the skills that may compute a task's answer: the subject's own and the shared ones, then the operator's."""

import ast
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sqlalchemy import bindparam, select

from evomagentic.backends.index.search import Index
from evomagentic.backends.storage.tables import skills
from evomagentic.core.learner import Situation, Store
from evomagentic.core.redaction import redact
from evomagentic.core.words import borrowed_words, stems
from evomagentic.skills.library import CALLS_TOOLS, Entry, Library, Standing, shelves
from evomagentic.skills.preconditions import speaks_to
from evomagentic.skills.skill import Case, Skill

USABLE = 60
"""The least score, out of 100, at which a skill is tried."""
_TYPE, _MEANING, _TAGS, _CONTEXT = 45, 25, 15, 15
_CANDIDATES = 16
_ANY = select(skills.c.id).where(skills.c.namespace == bindparam("namespace"), ~CALLS_TOOLS).limit(1)


@dataclass(frozen=True)
class Match:
    entry: Entry
    standing: Standing
    score: int
    closeness: float


def has_skills(store: Store) -> bool:
    """Whether the namespace has any skill that calls no tools. This is much cheaper than `matches`."""
    return store.connection.scalar(_ANY, {"namespace": store.namespace}) is not None


def matches(library: Library, index: Index, situation: Situation, text: str) -> list[Match]:
    """Score skills by type of task, similarity, tags and files. Return the best first, without retired ones."""
    subject = situation.store.subject
    closeness: dict[str, float] = {}
    for shelf in shelves(library.namespace, subject):
        for hit in index.nearest(shelf, redact(text[:4000]), _CANDIDATES):
            closeness.setdefault(hit.key, hit.closeness)
    types, found = library.types([situation.task_type]), []
    for entry in library.open_to(subject, ~CALLS_TOOLS) if closeness else []:
        typed = bool(types.intersection(entry.skill.types))
        if (typed or entry.id in closeness) and (standing := library.standing(entry)).state != "retired":
            near = max(closeness.get(entry.id, 0), 0)
            # An imported skill has no type in this home, and its own wording is as good a sign.
            score = _TYPE * (typed or speaks_to(entry.skill, text)) + _MEANING * near
            score += _TAGS * _share_of_tags(entry, text) + _CONTEXT * _fit_of_files(entry, situation.files)
            found.append(Match(entry, standing, round(score), near))
    return sorted(found, key=lambda match: (-match.score, match.entry.skill.name))


def _share_of_tags(entry: Entry, text: str) -> float:
    words, tags = set(re.findall(r"\w+", text.casefold())), entry.skill.tags
    return sum(words.issuperset(tag.casefold().split()) for tag in tags) / len(tags) if tags else 1


def _fit_of_files(entry: Entry, files: Mapping[str, object]) -> float:
    """The share of the skill's expectations that the attachments meet: fixed names, and whether there are any."""
    known = entry.skill.preconditions
    keys = [name in files for name in known.file_names]
    keys.append(any(bool(group) == bool(files) for group in known.profile.layouts))
    return sum(keys) / len(keys)


def lendable(library: Library, situation: Situation) -> list[Entry]:
    """The operator's learned skills, such as those from `evolve`, that may answer this subject's request.

    Nothing of the operator's tasks may reach the subject. So the request has to be in a known wording, which keeps the
    skill from any model. And each word that the skill's name, parameters and constants took from its tests has to be in
    the request too.
    """
    if situation.store.subject is None:
        return []
    text, found = situation.task.text, []
    known = stems(" ".join([text, *situation.inputs]))
    for entry in library.own(None, ~CALLS_TOOLS):
        skill = entry.skill
        if entry.shared or not skill.code or not speaks_to(skill, text):
            continue
        if library.is_serving(entry) and _words_from_its_tests(skill, library.cases(entry)) <= known:
            found.append(entry)
    return found


def _words_from_its_tests(skill: Skill, cases: Sequence[Case]) -> set[str]:
    """The words of a skill's tests that could appear in an answer or a run's record, other than 0, 1 and 2."""
    tree = ast.parse(skill.code)
    docstrings = [node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)]
    constants = [str(one.value) for one in ast.walk(tree) if isinstance(one, ast.Constant) and one not in docstrings]
    visible = " ".join([skill.name, *(parameter.name for parameter in skill.parameters), *constants])
    texts = (text for case in cases for text in (case.task, case.answer, *case.files, *case.made))
    contents = (content.decode(errors="replace") for case in cases for content in case.files.values())
    return {word for text in (*texts, *contents) for word in borrowed_words(visible, text)} - {"0", "1", "2"}

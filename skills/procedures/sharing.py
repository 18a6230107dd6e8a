"""Keep what is particular to one subject out of shared procedures, and out of the prompts that write them."""

import ast
import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from sqlalchemy import Row

from evomagentic.core.words import key_words
from evomagentic.skills.procedures.mentions import PATTERNS
from evomagentic.skills.procedures.runs import ToolRun
from evomagentic.skills.procedures.vocabulary import FUNCTION_WORDS

MANY = 3
"""What so many subjects have in common is nobody's own."""

_FORMAT_OR_UNIT = re.compile(r"(?:%[a-zA-Z]|[\W_T])+|,?\.\df|10+(?:\.0)?|365|1440|3600|86400")
_WORD = re.compile(r"\d{4}-\d\d-\d\d|\\[nt]|[^\W\d_]+|(?<![\d.])\d{4,}")


def are_many(subjects: Collection[str | None]) -> bool:
    """A run with no subject is the operator's, whose words are for everyone."""
    return None in subjects or len(set(subjects)) >= MANY


def is_public(text: str, runs: Sequence[ToolRun]) -> bool:
    """Whether a text is in the runs of many subjects, or all its words are in the tools' schemas."""
    tools = {name: tool for run in runs for name, tool in run.tools.items()}
    if key_words(text) and key_words(text) <= key_words(" ".join(tool.model_dump_json() for tool in tools.values())):
        return True
    subjects: set[str | None] = set()
    for run in runs:
        subjects |= {run.request.subject} if _holds(run, text) else set()
        if are_many(subjects):
            return True
    return False


def _holds(run: ToolRun, text: str) -> bool:
    return json.dumps(text, ensure_ascii=False)[1:-1].casefold() in run.all_text


def may_be_shared(code: str, tests: Sequence[ToolRun], others: Sequence[ToolRun], confirmed: bool) -> bool:
    """With no labels, one customer alone cannot teach what the others get.

    Args:
        code: The procedure's.
        tests: The runs that it reproduced.
        others: Other runs that it may have been learned from.
        confirmed: Whether its tests have labels.
    """
    subjects, runs = {run.request.subject for run in tests}, [*tests, *others]
    # A constant that no run holds, such as a format, came from nobody.
    borrowed = [text for text in _constants(code) if any(_holds(run, text) for run in runs)]
    return (confirmed or are_many(subjects)) and all(is_public(text, runs) for text in borrowed)


def _constants(code: str) -> Iterator[str]:
    """The values in the code, but for the names of fields, readings of dates, and statuses that it tests for."""
    tree = ast.parse(code)
    harmless: list[ast.AST] = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Subscript):
            harmless.append(node.slice)
        elif isinstance(node, ast.Call) and getattr(node.func, "id", "") in ("date_of", "time_of", "least", "greatest"):
            harmless += node.args
        elif isinstance(node, ast.Compare):
            values = [one for one in ast.walk(node) if isinstance(one, ast.Constant)]
            harmless += [
                one for one in values if not isinstance(one.value, str) or re.fullmatch(r"[a-z_ ]+|[A-Z_]+", one.value)
            ]
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and node not in harmless and type(node.value) in (str, int, float):
            text = str(node.value)
            if re.search(r"[^\W\d]|[1-9]\d\d", text) and not _FORMAT_OR_UNIT.fullmatch(text):
                yield text


class Pseudonyms:
    """Where the runs are several customers', each word or long number that few of them had is replaced.

    So no prompt holds two customers' own words, and the model cannot copy any into a skill.
    """

    def __init__(self, runs: Sequence[ToolRun], others: Sequence[Row[Any]]) -> None:
        """The requests of `others` help to show which words are common."""
        users: dict[str, set[str | None]] = defaultdict(set)
        for run in runs if len({run.request.subject for run in runs}) > 1 else ():
            for word in _WORD.findall(run.all_text):
                users[word].add(run.request.subject)
        for row in others:
            for word in users.keys() & _WORD.findall(row.request.casefold()):
                users[word].add(row.subject)
        schemas = " ".join(tool.model_dump_json() for run in runs for tool in run.tools.values())
        names = " ".join(f"{call.tool} {' '.join(call.args)}" for run in runs for call in run.calls)
        common = FUNCTION_WORDS | set(
            _WORD.findall(f"{schemas} {names} {' '.join(PATTERNS.values())} true false null".casefold())
        )
        own = sorted(word for word, subjects in users.items() if not are_many(subjects) and word not in common)
        self._names = {
            word: str(10 ** (len(word) - 1) + number) if word.isdigit() else f"word{number}"
            for number, word in enumerate(own)
            if word.isalnum()
        }

    def __call__(self, text: str) -> str:
        return _WORD.sub(lambda found: self._names.get(found[0].casefold(), found[0]), text)

    def restored(self, wording: str) -> str:
        """A wording is only matched by code, so it may have the real words."""
        words = {name: word for word, name in self._names.items()}
        return re.sub(r"word\d+", lambda found: words.get(found[0], found[0]), wording)

"""Tell what is common to many people from what is one person's own, which no other may get."""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Sequence

from evomagentic.core.context import is_named
from evomagentic.skills.induction.builtins import has_words
from evomagentic.skills.induction.mentions import is_a
from evomagentic.skills.induction.results import leaves
from evomagentic.skills.induction.runs import ToolRun

MANY = 3
"""A value that this many people have in common is not private to any of them."""

_WORD = re.compile(r"\d{4}-\d\d-\d\d|\\[nt]|[^\W\d_]+|(?<![\d.])\d{4,}")


def are_many(subjects: Collection[str | None]) -> bool:
    """Whether the subjects are enough people to make a value common.

    A run with no subject is the operator's, whose words are for everyone. Threads do not count: they may be one
    person's.
    """
    people = {subject for subject in subjects if is_named(subject) or str(subject).startswith("user_id=")}
    return None in subjects or len(people) >= MANY


def tools_text(runs: Sequence[ToolRun]) -> str:
    """The names, descriptions and schemas of the runs' tools."""
    tools = {name: tool for run in runs for name, tool in run.tools.items()}.values()
    return json.dumps([[tool.name, tool.description, tool.parameters] for tool in tools], ensure_ascii=False)


def always_found(runs: Sequence[ToolRun]) -> set[str]:
    """The values that every one of the runs found in a result."""
    found = [{str(value) for call in run.calls for _, value in leaves(call.result, into_lists=True)} for run in runs]
    return set.intersection(*found) if found else set()


def is_common(text: str, runs: Sequence[ToolRun]) -> bool:
    """Whether a text is in the runs of many people."""
    return are_many(_holders(text, runs))


def _holders(text: str, runs: Sequence[ToolRun]) -> set[str | None]:
    written = json.dumps(text, ensure_ascii=False)[1:-1]
    return {run.request.subject for run in runs if has_words(run.all_text, written)}


def is_public(text: str, runs: Sequence[ToolRun]) -> bool:
    """Whether a text from a result may be written into a shared skill, where its operator and an export show it.

    A word such as a status may, and a plain sentence that several runs had. Names and numbers need many people.
    """
    text = max(text.split("#"), key=len).strip()
    words = re.findall(r"\w+", text)
    if len(words) <= 2 and not re.search(r"[\d@]", text) and (text.islower() or text.isupper() or not words):
        return True
    is_plain = not re.search(r"[\d@]", text) and not any(word.istitle() for word in words[len(words) > 1 :])
    holders = _holders(text, runs)
    return (is_plain and len(holders) > 1) or are_many(holders) or has_words(tools_text(runs), text)


class Pseudonyms:
    """Replaces each word or long number that only one or two of several subjects have in their runs.

    So no prompt holds two customers' own words, and the model cannot copy any into a skill.
    """

    def __init__(self, runs: Sequence[ToolRun]) -> None:
        users: dict[str, set[str | None]] = defaultdict(set)
        for run in runs if len({run.request.subject for run in runs}) > 1 else ():
            for word in _WORD.findall(run.all_text):
                users[word].add(run.request.subject)
        calls = " ".join(f"{call.tool} {' '.join(call.args)}" for run in runs for call in run.calls)
        common = set(_WORD.findall(f"{tools_text(runs)} {calls} true false null".lower()))
        own = [w for w, subjects in sorted(users.items()) if None not in subjects and len(subjects) < MANY]
        self._names = {
            word: str(10 ** (len(word) - 1) + number) if word.isdigit() else f"word{number}"
            for number, word in enumerate(own)
            if word.isalnum() and word not in common and not _is_of_the_calendar(word)
        }

    def __call__(self, text: str) -> str:
        return _WORD.sub(lambda found: self._names.get(found[0].lower(), found[0]), text)

    def restored(self, wording: str) -> str:
        """Put the real words back into a wording. That is safe, since only code ever reads a wording."""
        words = {name: word for word, name in self._names.items()}
        return re.sub(r"word\d+", lambda found: words.get(found[0], found[0]), wording)


def _is_of_the_calendar(word: str) -> bool:
    return is_a("weekday", word) or is_a("date", word) or is_a("date", f"1 {word}") or is_a("duration", f"1 {word}")

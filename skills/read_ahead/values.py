"""Find the values in a conversation that an argument could be copied from, in any language."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import date
from functools import lru_cache
from itertools import islice, pairwise
from typing import Any, NamedTuple

from evomagentic.core.trace import TracedCall
from evomagentic.skills.induction.mentions import date_of, mentions_in
from evomagentic.skills.induction.results import parse_result
from evomagentic.skills.read_ahead.linear import WORD

USER, INSTRUCTIONS, SCHEMA, CONTEXT = "<user>", "<instructions>", "<schema>", "<context>"
CLOCKS = ("<date>", "<told-date>")
"""The origins of a date such as "tomorrow", resolved by the server's clock or by a date in the instructions."""

ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")

Fits = Callable[[str, str], bool]
"""Given a text and its source, says whether to keep it or a longer span that starts with it."""

_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_LETTERS = rf"(?:[^\W{_UNSPACED}]|[\u0300-\u036f\u0900-\u0963\u0980-\u0dff])+"
_TOKEN = re.compile(rf"[{_UNSPACED}]|{_LETTERS}(?:[-.@/:+]{_LETTERS})*|\S")
_IS_DATA = re.compile(r"\d\d|@").search
"""Matches a key that is itself a value, such as an id or an email address, and not a field's name."""
_LONGEST_TEXT, _LONGEST_VALUE, _MOST_WORDS, _MOST_FIELDS, _MOST_NAMES = 2000, 200, 10, 1000, 40
_LONGEST_RESULT = 50_000
_CASES: dict[str, Callable[[str], str]] = {
    "": str,
    "upper": str.upper,
    "lower": str.lower,
    "title": str.title,
    "joined": lambda text: re.sub(r"[\W_]", "", text).upper(),
    "snake": lambda text: text.lower().replace(" ", "_"),
}


class Text(NamedTuple):
    """A message, an instruction or a result."""

    origin: str
    """One of the constants above, or a tool's name."""
    text: str
    setting: str = ""
    """For a user's message, the end of the message before it. For a date's origin, today's date."""


class Mention(NamedTuple):
    """A value within a `Text`."""

    text: str
    source: str
    """A field's path, such as `get_user.orders[]`, or the origin and shapes of words, such as `<user> Aa Aa`."""
    near: tuple[str, ...] = ()
    """For a span of words: the two words before it, its own first and last, and the two after it."""
    record: str = ""
    """The path of the record that holds it."""
    labels: tuple[tuple[str, str], ...] = ()
    """The record's other short fields with their values, such as the name by which a person would ask for it."""

    def features(self) -> Iterator[str]:
        for place, token in enumerate(self.near or (self.text,)):
            outline = re.sub(r"\d+", "0", re.sub(r"[^\W\d_]+", "a", token)) if _shape(token) in ("0", "a0") else ""
            yield from (f"{place} {WORD}{token.casefold()}", f"{place} {outline[:8] or _shape(token)}")
            yield from [f"{place} {len(token)} long"] if outline else ()
        yield from (f"{field} {WORD}{label}" for field, label in self.labels)


class Spelling(NamedTuple):
    """How the agent writes a value that it copies, such as `W123` as `#W123`."""

    case: str = ""
    prefix: str = ""
    suffix: str = ""
    is_text: bool = True
    """False if the argument is parsed as JSON, such as a number or a list."""

    @classmethod
    def between(cls, text: str, argument: Any) -> "Spelling | None":
        """Return the spelling that turns the text into the argument, if any. A partial match needs three characters."""
        for case, change in _CASES.items():
            before, found, after = as_text(argument).partition(change(text) or "\0")
            if found and (len(found) >= 3 or not bare(before + after)):
                return cls(case, before, after, isinstance(argument, str))
        return None

    def of(self, text: str) -> str | None:
        """The argument as JSON, or None if the text cannot be spelled so."""
        spelled = self.prefix + _CASES[self.case](text) + self.suffix
        try:
            return as_json(spelled if self.is_text else json.loads(spelled))
        except ValueError:
            return None


as_json = json.JSONEncoder(ensure_ascii=False).encode


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else as_json(value)


def bare(text: str) -> str:
    """Return a text's letters and digits, in lower case."""
    return (text if text.isalnum() else re.sub(r"[\W_]+", "", text)).casefold()


def arguments_of(args: dict[str, Any], path: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the name and value of each argument that is not None. A nested name is a path joined with tabs."""
    for name, value in sorted(args.items()):
        if isinstance(value, dict) and value:
            yield from arguments_of(value, f"{path}{name}\t")
        elif value is not None:
            yield path + name, value


@lru_cache(maxsize=1024)
def words_of(text: str) -> tuple[str, ...]:
    """Return the distinct words at the start of a text. In a script without spaces, pairs of characters count too."""
    tokens = _TOKEN.findall(text[:600].casefold())
    pairs = (first + second for first, second in pairwise(tokens) if _shape(first) == _shape(second) == "字")
    return tuple(dict.fromkeys([*(token for token in tokens if _shape(token) in ("aa", "字", "?", "\uff1f")), *pairs]))


@lru_cache(maxsize=4096)
def _shape(token: str) -> str:
    if not any(map(str.isalnum, token)):
        return token
    if "@" in token:
        return "a@a"
    if any(map(str.isdigit, token)):
        return "0" if token.isdigit() else "a0"
    if token.upper() == token.lower():
        return "字" if len(token) == 1 else "aa"
    return "AA" if token.isupper() and len(token) > 1 else "Aa" if token[0].isupper() else "aa"


def mentions(given: Text, fits: Fits, most: int = _MOST_WORDS) -> Iterator[Mention]:
    """The fields of a result, the dates in the user's words, or the runs of up to `most` words in a text."""
    origin, text, today = given
    if origin in CLOCKS:
        for kind, start, end in mentions_in(text[:_LONGEST_TEXT]):
            near = (*["^", "^", *_TOKEN.findall(text[:start])][-2:], kind, kind, *_TOKEN.findall(text[end:][:80])[:2])
            for reading in ("upcoming", "past", "month first", "day first") if kind in ("date", "weekday") else ():
                with suppress(ValueError):
                    day = date_of(text[start:end], reading, date.fromisoformat(today)).isoformat()
                    yield from [Mention(day, source, near)] if fits(day, source := f"{origin}.{reading[:3]}") else ()
    elif origin in (USER, INSTRUCTIONS):
        yield from _words(origin, text[: _LONGEST_TEXT if origin == USER else None], fits, most)
    else:
        for path, record, value, labels in _parsed(origin, text):
            if len(value) <= _LONGEST_VALUE and fits(value, path):
                yield Mention(value, path, (), record, tuple(one for one in labels if one[1] != value.casefold()))
            if most and (len(value) > 40 or not record):
                yield from _words(path, value[:_LONGEST_TEXT], fits, most)


def _words(origin: str, text: str, fits: Fits, most: int) -> Iterator[Mention]:
    found = list(_TOKEN.finditer(text))
    tokens = ["^", "^", *(match[0] for match in found), "$", "$"]
    shapes = list(map(_shape, tokens[2:-2]))
    for first, start in enumerate(found):
        source = origin
        for last in range(first, min(first + most, len(found))) if shapes[first][0].isalnum() else ():
            source += " " + shapes[last]
            if not fits(span := text[start.start() : found[last].end()], source):
                break
            if shapes[last][0].isalnum():
                yield Mention(span, source, (*tokens[first : first + 3], *tokens[last + 2 : last + 5]))


_Field = tuple[str, str, str, tuple[tuple[str, str], ...]]
"""A value's general path, its record's own path, its text, and the short texts of that record."""


@lru_cache(maxsize=32)
def _parsed(tool: str, result: str) -> list[_Field]:
    return list(islice(_fields(parse_result(result), tool, "", ()), _MOST_FIELDS))


def _fields(value: Any, path: str, record: str, labels: tuple[tuple[str, str], ...]) -> Iterator[_Field]:
    if len(path) > 400:
        return
    if isinstance(value, str) and path.endswith("[]") and value[:1] in "[{":
        value = parse_result(value)  # A result in several parts.
    if isinstance(value, dict):
        labels = _labels(value)
        for key, item in value.items():
            if len(value) > _MOST_NAMES or _IS_DATA(key):
                yield f"{path}.<key>", f"{record}/{key}/", key, _labels(item) if isinstance(item, dict) else ()
                yield from _fields(item, f"{path}.*", f"{record}/{key}", _labels({"": key}))
            else:
                within = f"{record}/{key if isinstance(item, dict | list) else ''}"
                yield from _fields(item, f"{path}.{key.replace(' ', '_')}", within, labels)
    elif isinstance(value, list):
        if value and isinstance(value[0], str | int):
            yield path, record, as_json(value[:100]), labels
        for place, item in enumerate(value):
            yield from _fields(item, f"{path}[]", f"{record}/{place}", ())
    elif value is not None:
        yield path, record, as_text(value), labels


def _labels(record: dict[str, Any]) -> tuple[tuple[str, str], ...]:
    texts = ((key, str(item)) for key, item in record.items() if isinstance(item, str | bool))
    return tuple(islice(((key, text.casefold()) for key, text in texts if 1 < len(text) <= 80), 8))


def result_of(call: TracedCall) -> str:
    """Return a call's result, or only the start of a very long one, to bound a step's time and the caches' size."""
    return call.result if len(call.result) <= _LONGEST_RESULT else call.result[:_LONGEST_TEXT]


def outcome_of(call: TracedCall) -> tuple[str, ...]:
    """Summarise a result, to tell one that the agent goes on from, such as a customer found, from one that stops it.

    The first item is its kind. The others are its fields with their states, or the words of a short text.
    """
    return _outcome(call.name, result_of(call), call.status)


@lru_cache(maxsize=2048)
def _outcome(tool: str, result: str, status: str) -> tuple[str, ...]:
    value = parse_result(result)
    if status != "ok":
        return (f"{tool} {status}",)
    if isinstance(value, dict):
        fields = {key: item for key, item in value.items() if len(value) <= _MOST_NAMES and not _IS_DATA(key)}
        filled = [f"{tool}.{key} {bool(item) or (item == 0 and item is not False)}" for key, item in fields.items()]
        states = [f"{tool}.{key} {WORD}{text}" for key, text in _labels(fields) if not _IS_DATA(text)]
        return (f"{tool} record", *filled, *states)
    if isinstance(value, str) and value:
        kind = "value" if _TOKEN.fullmatch(value[:80]) else "text"
        return (f"{tool} {kind}", *(f"{tool} {WORD}{word}" for word in words_of(value)[:12] if len(value) <= 200))
    return (f"{tool} {'something' if value else 'nothing'}",)

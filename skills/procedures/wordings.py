"""Match a request against a known wording, and check that its values are like those that were tested."""

import re
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from typing import Literal

from pydantic import BaseModel, Field

from evomagentic.skills.procedures.mentions import PATTERNS, Kind, mentions_in, minutes_of
from evomagentic.skills.procedures.runs import digest
from evomagentic.skills.procedures.vocabulary import (
    ASKING,
    CONTACT_DETAILS,
    FUNCTION_WORDS,
    INTRODUCTION,
    LINKING_WORDS,
    QUALIFIERS,
    TIME_WORDS,
    words_in,
)

Values = dict[str, str]
"""Each parameter's text, as the request has it."""
Case = Literal["lower", "upper", "title", "mixed", "none"]

DETAIL = "{_}"
"""In a template, a name, an address or a number among a customer's contact details, which no step uses."""

_HOLE = re.compile(r"\{\{|\}\}|\{([^\W_]\w*)\}")
_A_DETAIL = r"(?:[+(]?[\w.+-]*[\d@][\w.+@)-]*(?<!\.)|(?-i:[A-Z][a-z]+))"
_DETAILS = rf"{_A_DETAIL}(?: {_A_DETAIL}){{0,5}}"
_INTRODUCTION = re.compile(f"^{INTRODUCTION}", re.IGNORECASE)
_LONGEST_VALUE = 600


class ValueShape(BaseModel, frozen=True):
    """What a parameter's unquoted values have been like. It holds none of them."""

    fewest_words: int = 1
    most_words: int = 1
    cases: tuple[Case, ...] = ()
    symbols: str = ""
    digits: bool = False
    always_digits: bool = False
    function_words: tuple[str, ...] = ()
    prose: bool = False

    @classmethod
    def of(cls, values: Collection[str]) -> "ValueShape":
        lengths = [len(value.split()) for value in values]
        varied = len(set(lengths)) > 1 or min(lengths) > 2
        loose = [_loose_function_words(value) for value in values]
        prose = sum(len(found) > 1 for found in loose) > 1
        return cls(
            fewest_words=1 if varied else min(lengths),
            most_words=max(lengths) * 2 if prose else max(lengths) + varied,
            cases=tuple(sorted({_case(value) for value in values})),
            symbols="".join(sorted({symbol for value in values for symbol in _symbols(value)})),
            digits=any(_has_digit(value) for value in values),
            always_digits=all(_has_digit(value) for value in values),
            function_words=tuple(sorted(set().union(*loose))),
            prose=prose,
        )

    def objection(self, value: str) -> str | None:
        """Why the value may hold more than a value, such as a further demand."""
        barred = _loose_function_words(value) - set(self.function_words)
        if barred := barred & (QUALIFIERS | {"and"}) if self.prose else barred:
            return f'no step accounts for the word "{min(barred)}"'
        dated = any(mention.kind in ("date", "weekday", "duration") for mention in mentions_in(value))
        if (dated and not self.prose) or value.casefold() in TIME_WORDS:
            return f'no step accounts for the time in "{value}"'
        unlike = (
            not self.fewest_words <= len(value.split()) <= self.most_words
            or _symbols(value) - set(self.symbols) - ({"&", "-"} if self.most_words > 2 else set())
            or (_has_digit(value) and not self.digits)
            or (self.always_digits and not _has_digit(value))
            or (not self.prose and _case(value) not in self.cases)
        )
        return f'"{value}" is unlike the values that it was tested on' if unlike else None


class ProcedureParameter(BaseModel, frozen=True):
    """A value that a procedure takes from the request. The function gets it as text."""

    name: str = Field(pattern=r"^[a-z][a-z0-9_]{0,59}$")
    kind: Kind = "text"
    choices: tuple[str, ...] = ()
    """The phrases that a `choice` may be, in lower case."""


class ProvenWording(BaseModel, frozen=True):
    """One way of asking, such as "refund order {order_id}"."""

    template: str
    shapes: dict[str, ValueShape] = {}
    """For each parameter that stands in it as unquoted text."""
    longest: dict[str, float] = {}
    """The most minutes that each length of time may have."""
    closed: dict[str, tuple[str, ...]] = {}
    """Digests of the values of each parameter that is written as it is, and has only ever been one of a few."""
    expects: dict[str, str] = {}
    """Fields whose values it states, such as a status of "late". The records have to bear them out."""
    finds: dict[str, str] = {}
    """Fields, as `tool.field`, that always held a parameter's value. A row without it matched a search by accident."""

    def objection(self, values: Values) -> str | None:
        for name, value in values.items():
            if name in self.longest and minutes_of(value) > self.longest[name]:
                return f'"{value}" is well beyond any length of time that it was tested on'
            if name in self.closed and digest(value.casefold()) not in self.closed[name]:
                return f'"{value}" is not among the few values that it has been given'
        found = (shape.objection(values[name]) for name, shape in self.shapes.items())
        return next(filter(None, found), None)


def template_of(text: str, holes: Sequence[tuple[int, int, str]]) -> str:
    """The text with `{name}` for each (start, end, name)."""
    parts, position = [], 0
    for start, end, name in sorted(holes):
        parts += [_escaped(text[position:start]), f"{{{name}}}"]
        position = end
    template = "".join([*parts, _escaped(text[position:])])
    return re.sub(CONTACT_DETAILS, _without_details, _INTRODUCTION.sub("", template), flags=re.IGNORECASE)


def _without_details(sentence: re.Match[str]) -> str:
    return re.sub(rf"(?<= ){_DETAILS}(?![\w}}])", DETAIL, sentence[0])


def holes_in(template: str) -> list[str]:
    return [match[1] for match in _HOLE.finditer(template) if match[1]]


def fixed_text(template: str) -> str:
    """The template's own words, with a NUL for each hole."""
    return _HOLE.sub(lambda match: "\0" if match[1] else match[0][0], template)


def renamed(template: str, names: Mapping[str, str]) -> str:
    return _HOLE.sub(lambda match: f"{{{names[match[1]]}}}" if match[1] else match[0], template)


def is_quoted(template: str, name: str) -> bool:
    return name in re.findall(r"""(?<=['"\u2018\u201c])\{(\w+)\}(?=['"\u2019\u201d])""", template)


def match(template: str, parameters: Sequence[ProcedureParameter], text: str) -> Values | None:
    """The values, if the text is in this wording and there is just one way to find them in it."""
    lowered = text.lower()
    if not all(word in lowered for word in anchors(template)):
        return None
    for said in dict.fromkeys([_INTRODUCTION.sub("", text), text]):
        if found := _pattern(template, tuple(parameters), "?").fullmatch(said):
            break
    else:
        return None
    values = found.groupdict()
    quotes = {name for name in values if is_quoted(template, name)}
    if quotes and not {values[name] for name in quotes} <= {said[m.start : m.end] for m in mentions_in(said)}:
        return None
    if any(parameter.kind == "text" for parameter in parameters) and len(values) > 1:
        other = _pattern(template, tuple(parameters), "").fullmatch(said)
        return values if other and other.groupdict() == values else None
    return values


@lru_cache(maxsize=8192)
def _pattern(template: str, parameters: tuple[ProcedureParameter, ...], greed: str) -> re.Pattern[str]:
    by_name = {parameter.name: parameter for parameter in parameters}
    literals, names = fixed_text(template).split("\0"), holes_in(template)
    parts = [_literal(literals[0])]
    for number, (name, literal) in enumerate(zip(names, literals[1:], strict=True)):
        value = "|".join(map(re.escape, by_name[name].choices)) or PATTERNS.get(by_name[name].kind)
        value = value or (f".{{1,{_LONGEST_VALUE}}}" if is_quoted(template, name) else r"[^\n]{1,200}") + greed
        parts += [f"(?P={name})" if name in names[:number] else f"(?P<{name}>{value})", _literal(literal)]
    return re.compile("".join(parts), re.IGNORECASE | re.DOTALL)


def _literal(text: str) -> str:
    """A sentence may open with any courtesy, and an apostrophe may be curly."""
    sentences = re.split(rf"(?<=[.,?!] ){ASKING}", text, flags=re.IGNORECASE)
    pattern = re.sub("['\u2018\u2019]", "['\u2018\u2019]", ASKING.replace("'", ".").join(map(re.escape, sentences)))
    return pattern.replace(re.escape(DETAIL), _DETAILS)


def _escaped(text: str) -> str:
    return text.replace("\0", " ").replace("{", "{{").replace("}", "}}")


def _loose_function_words(value: str) -> set[str]:
    """Those that are not part of a title, as "of" is in "Board of Trade"."""
    found = set(words_in(value)) & FUNCTION_WORDS if " " in value or value.isalpha() else set()
    words = value.split()
    if len(words) > 2 and _case(value) == "title" and words[0][0].isupper() and words[-1][0].isupper():
        return found - LINKING_WORDS
    return found - {"up"} if len(words) > 1 else found


def _case(value: str) -> Case:
    if value.lower() == value.upper():
        return "none"
    if value.islower() or (value.isupper() and len(value) > 1):
        return "lower" if value.islower() else "upper"
    return "title" if all(not word[0].islower() or word in LINKING_WORDS for word in value.split()) else "mixed"


def _symbols(value: str) -> set[str]:
    """A full stop that ends a sentence is told apart from one within an address."""
    return set(re.findall(r"[^\w ]", value.replace(". ", "\N{PILCROW SIGN}")))


def _has_digit(value: str) -> bool:
    return any(character.isdigit() for character in value)


@lru_cache(maxsize=8192)
def anchors(template: str) -> frozenset[str]:
    """Words that any request in this wording has, for finding candidates quickly."""
    text = re.sub(ASKING, "", fixed_text(template).replace(DETAIL, "\0"), flags=re.IGNORECASE)
    return frozenset(re.findall(r"(?<![\w\0])\w+(?![\w\0])", text.lower())) - FUNCTION_WORDS

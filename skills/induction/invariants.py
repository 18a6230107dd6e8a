"""Find what held for a variable in every tested run, as conditions in Python.

What is required of a value follows from its type and from the values that were seen, and never from its name.
"""

import itertools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from evomagentic.skills.induction.builtins import has_words, type_of
from evomagentic.skills.induction.expressions import Scope, literal
from evomagentic.skills.induction.mentions import is_a
from evomagentic.skills.induction.results import as_moment, leaves, same
from evomagentic.skills.induction.runs import digest
from evomagentic.skills.induction.selections import LONGEST_FIELD

MARGIN = 0.05
"""A range extends past the tested values by their average gap. For an amount, by this share at most."""

_MOST_VALUES, _MOST_CODES, _MOST_COMPARED, _MOST_IN_A_TEXT, _MOST_ITEMS, _DEEPEST = 30, 12, 12, 10, 400, 4
_LONGEST_LITERAL, _LONGEST_NAME = 60, 40


class Check(NamedTuple):
    code: str
    reason: str


class _Range(NamedTuple):
    code: str
    label: str
    unit: str
    values: list[float]
    low: float
    high: float


@dataclass(frozen=True)
class Invariants:
    """The variables at one place of a function, in each tested run."""

    scopes: Sequence[Scope]
    against: Sequence[Scope] = ()
    """The variables in runs that the skill must not repeat. No range is extended to one of their values."""
    stated: Collection[tuple[str, float]] = ()
    """The numbers in the prompt and the tools' descriptions, by unit. No range is extended to one of them."""
    is_public: Callable[[str], bool] = lambda text: True
    """Whether a text may be written into the code. Any other is compared by its fingerprint."""
    loose: bool = False
    """Check only what shows success or failure, as for a write's result: no ranges, and no free text."""
    free_text: Collection[str] = ()
    """The labels of fields that differ in every row, such as a title, and so are not checked."""
    passed_on: Collection[str] = ()
    """The values that were passed to a call. A whole number among them is more likely to be an id."""
    asked: dict[str, str] = field(default_factory=dict)
    """The labels of the subject and the request's values, by their code."""
    is_optional: bool = False
    """Whether the value was sometimes empty, like a remark. Then it is not taken for a name or a title."""
    depth: int = 0
    known: dict[str, str] = field(default_factory=dict)
    """The label of each value met so far that a later one may equal, by its code."""
    phrases: dict[str, bool] = field(default_factory=dict)
    """The request's texts, and whether a look-up has confirmed each."""
    ranges: list[_Range] = field(default_factory=list)

    def values(self, code: str) -> list[Any]:
        return [scope.value(code) for scope in self.scopes]

    def of(self, code: str, label: str, leading: bool = False) -> Iterator[Check]:
        """Yield the checks for a value of any type. A `leading` value is a record's first field, and likely an id."""
        values = self.values(code)
        types = sorted(set(map(type_of, values)))
        if types == ["record"]:
            yield from self.of_record(code, label)
        elif types == ["list"]:
            yield from self.of_list(code, label)
        elif set(types) <= {"nothing", "flag"}:
            yield self.one_of(code, label)
        elif len(types) > 1:
            yield Check(f"type_of({code}) in {literal(tuple(types))}", f"{label} is of a new type")
            for name in (name for name in types if name != "nothing"):
                scopes = [scope for scope, value in zip(self.scopes, values, strict=True) if type_of(value) == name]
                part = replace(self._among(scopes), is_optional=name == "text")
                yield from (Check(f'type_of({code}) != "{name}" or {c}', why) for c, why in part.of(code, label))
        elif not (ties := list(self._ties(code, label, values))) or ties[0].code.startswith("has_words"):
            self.known[code] = label
            yield from ties or self.differs(code, label, () if self.loose else self.asked)
            yield from self._of_plain(code, label, values, leading)
        else:
            yield from ties

    def _among(self, scopes: Sequence[Scope]) -> "Invariants":
        return replace(self, scopes=scopes, depth=self.depth + 1, known=dict(self.known), ranges=[])

    def _ties(self, code: str, label: str, values: Sequence[Any]) -> Iterator[Check]:
        """Check that a value equals an earlier one, contains a text of the request, or is in the instructions."""
        if len(set(map(str, values))) < 2:
            return
        for other, name in self.known.items():
            if all(same(a, b, any_case=True) for a, b in zip(values, self.values(other), strict=True)):
                self.phrases.update({other: True} if other in self.phrases and not self.loose else {})
                yield Check(f"same({code}, {other})", f"{label} is not {name}")
                return
        short = all(isinstance(value, str) and len(value) <= LONGEST_FIELD for value in values)
        for phrase in self.phrases if short and not self.loose and not all(map(_is_an_id, values)) else ():
            if all(self.values(test := f"has_words({code}, {phrase})")):
                self.phrases[phrase] = True
                yield Check(test, f"{label} does not have the request's {phrase} in it")
        test = f"has_words(instructions(), {code})"
        if min(len(str(value)) for value in values) > 2 and all(self.values(test)):
            yield Check(test, f"{label} is not in the instructions")

    def differs(self, code: str, label: str, others: Collection[str]) -> Iterator[Check]:
        """Check that a value differs from similar ones that it never equalled, such as an approver and the claimant."""
        for other in others:
            alike = set(self.values(f"shape({code})")) == set(self.values(f"shape({other})"))
            if alike and len(set(self.values(other))) > 1 and not any(self.values(f"same({code}, {other})")):
                yield Check(f"not same({code}, {other})", f"{label} is {self.asked.get(other, other)}")

    def of_record(self, code: str, label: str, but: Collection[str] = ()) -> Iterator[Check]:
        records = self.values(code)
        keys = list(dict.fromkeys(key for record in records for key in record))
        if any(map(is_table, records)):
            yield from self.of_list(f"list({code}.values())", label)
            return
        fields = f"{{{', '.join(map(literal, keys))}}}" if keys else "set()"
        yield Check(f"set({code}) <= {fields}", f"{label} is not a record with only the tested fields")
        for key in (key for key in keys if key not in but and self.depth < _DEEPEST):
            item = f"{code}[{literal(key)}]" if all(key in one for one in records) else f"{code}.get({literal(key)})"
            yield from self.of(item, f"{label}.{key}", leading=key == keys[0] != keys[-1])

    def of_list(self, code: str, label: str) -> Iterator[Check]:
        """Check a list's length, and what held for all of its items."""
        yield from self.within(f"len({code})", f"the length of {label}", unit="")
        for other, name in self.asked.items() if any(self.values(code)) and not self.loose else ():
            found = set(self.values(test := f"has_words({code}, {other})")) if len(set(self.values(other))) > 1 else ()
            if found == {False}:
                yield Check(f"not {test}", f"{label} has {name}")
            elif found == {True}:
                yield Check(test, f"{label} lacks {name}")
                if other == "subject" and all(isinstance(one, str) for some in self.values(code) for one in some):
                    return  # The other members do not matter.
        name = f"item{self.depth + 1 if self.depth else ''}"
        items = [scope.plus(**{name: item}) for scope in self.scopes for item in scope.value(code)][-_MOST_ITEMS:]
        for check in self._among(items).of(name, label) if items and self.depth < _DEEPEST else ():
            yield Check(f"all({check.code} for {name} in {code})", check.reason)

    def _of_plain(self, code: str, label: str, values: Sequence[Any], leading: bool) -> Iterator[Check]:
        distinct = set(values)
        if age := self._age(code, values):
            unchanging = len(distinct) == 1 and min(self.values(age)) > 365
            yield from [self.one_of(code, label)] if unchanging else self.within(age, f"the age of {label}", "days")
        elif len(distinct) == 1:
            yield self.one_of(code, label)
        elif isinstance(values[0], str):
            is_amount = not is_identifier(values, 4) and all(re.match(r"\W?(?!0\d)", value) for value in values)
            number = self.as_number(code) if is_amount else None
            yield from self.within(number, label) if number else self.of_text(code, label)
        else:
            passed_on = all(type(value) is int and str(value) in self.passed_on for value in values)
            fewest_digits = (1 if leading else 4) if passed_on else 6
            yield from self.within(code, label, by_digits=is_identifier(values, fewest_digits))

    def as_number(self, code: str) -> str | None:
        """The code that reads a text as a number, with whichever decimal mark fits all its values."""
        readings = (f"number_of({code}{mark})" for mark in ("", ', "."', ', ","'))
        return next((reading for reading in readings if None not in self.values(reading)), None)

    def _age(self, code: str, values: Sequence[Any]) -> str | None:
        """The expression for a value's age in days, if it is a date, or a Unix time in seconds or milliseconds."""
        stamps = all(type(v) in (int, float) and (1.4e9 < v < 2.2e9 or 1.4e12 < v < 2.2e12) for v in values)
        dates = all(
            isinstance(v, str) and (as_moment(v) or (is_a("date", v) and re.search(r"\d{4}", v))) for v in values
        )
        ages = (f"age_of({code}{reading})" for reading in ("", ', "day first"', ', "month first"') if stamps or dates)
        return next((age for age in ages if None not in self.values(age)), None)

    def of_text(self, code: str, label: str) -> Iterator[Check]:
        """Check a text. A code or a name has to be written like those tested, and any other has to be one of them."""
        values = self.values(code)
        count, varied = len(set(values)), len(set(values)) * 2 > len(values)
        many = not self.is_optional and (count > _MOST_VALUES or (varied and count >= (3 if " " in values[0] else 6)))
        if all(str(value).isdigit() or is_a("code", str(value)) for value in values):
            few = not varied and count <= _MOST_CODES and "@" not in values[0]
            yield from [self.one_of(code, label)] if few else [self.written_alike(code, label)] * (not self.loose)
        elif label in self.free_text or (self.loose and varied and len(set(self.values(f"outline({code})"))) > 2):
            return
        elif many and all(map(_is_name, values)):
            yield self.written_alike(code, label)
            yield from self._short(code, label) if values[0].lower() == values[0] else ()
        elif many and re.match(r"item\d?\W", code) and all(len(value) <= _LONGEST_NAME for value in values):
            yield from self._short(code, label)  # A field of the things in a list, such as an order's products.
        else:
            forms = [code, f"outline({code})", nameless := f"outline({code}, True)"]
            is_a_sentence = not self.is_optional and all(len(one) > _LONGEST_NAME / 2 for one in self.values(nameless))
            form = min(forms[: 2 + is_a_sentence], key=lambda one: len(set(self.values(one))))
            yield self.one_of(form, label)
            counts = set(self.values(f"len(values_in({code}))"))
            for place in range(min(*counts, _MOST_IN_A_TEXT) if form != code and len(counts) == 1 else 0):
                yield from self.of(f"values_in({code})[{place}]", f"a value in {label}")

    def _short(self, code: str, label: str) -> Iterator[Check]:
        yield Check(f"len({code}) <= {max(self.values(f'len({code})')) + 2}", f"{label} is longer than any tested")

    def written_alike(self, code: str, label: str) -> Check:
        shapes = tuple(sorted(set(self.values(f"shape({code})"))))
        return Check(f"shape({code}) in {literal(shapes)}", f"{label} is not written like those tested")

    def one_of(self, code: str, label: str) -> Check:
        counts = Counter(map(repr, values := self.values(code)))
        kept = {repr(v): v for v in values if len(counts) <= _MOST_VALUES or counts[repr(v)] > 1}
        seen = [kept[key] for key in sorted(kept)]
        texts = [str(value) for value in seen if isinstance(value, str | list | dict) and value]
        if not all(len(text) <= _LONGEST_LITERAL and self.is_public(text) for text in texts):
            code, seen = f"digest({code})", sorted(map(digest, seen))
        if len(seen) == 1:
            return Check(f"{code} == {literal(seen[0])}", f"{label} is not as in every tested run")
        return Check(f"{code} in {literal(tuple(seen))}", f"{label} is none that was tested")

    def within(self, code: str, label: str, unit: str = "number", by_digits: bool = False) -> Iterator[Check]:
        """Check a number's range. With `by_digits`, as for an id, any number with as many digits passes.

        `orders` later compares the numbers that have the same `unit`.
        """
        values = self.values(code)
        if self.loose and (len(set(values)) > 1 or unit == "days"):
            return
        if None in values or max(map(abs, values)) > 1e100:
            yield Check("False", f"{label} could not be read in every tested run")
            return
        low = high = float(values[0])
        if len(set(values)) == 1 and isinstance(values[0], int):
            yield Check(f"{code} == {values[0]}", f"{label} is not as in every tested run")
        else:
            barred = [side * limit for one, limit in self.stated if one == unit for side in (1, -1)]
            barred += [value for scope in self.against if isinstance(value := scope.value(code), int | float)]
            low, high = (_bound(values, side, barred, unit != "number", by_digits) for side in (-1, 1))
            yield Check(f"{low} <= {code} <= {high}", f"{label} is outside the tested range")
        if unit and not (by_digits and code.startswith("number_of")):
            self.ranges.append(_Range(code, label, unit, values, low, high))

    def orders(self) -> Iterator[Check]:
        """Check that one number is below another, if it always was and their ranges do not already ensure it."""
        for a, b in itertools.permutations(self.ranges[:_MOST_COMPARED], 2):
            pairs = list(zip(a.values, b.values, strict=True))
            if a.unit == b.unit and a.high >= b.low and a.values != b.values and all(x <= y for x, y in pairs):
                operator = "<" if all(x < y for x, y in pairs) else "<="
                yield Check(f"{a.code} {operator} {b.code}", f"{a.label} is not below {b.label}")

    def confirms(self, row: str) -> Iterator[Check]:
        """Check that a row has a text of the request in some field, if it always did but not always in the same one."""
        for phrase in (phrase for phrase, confirmed in self.phrases.items() if not confirmed):
            texts = [[text for _, text in leaves(one, (), True) if not _is_an_id(text)] for one in self.values(row)]
            if len(set(found := self.values(phrase))) > 1 and all(map(has_words, texts, found)):
                self.phrases[phrase] = True
                yield Check(f"has_words({row}, {phrase})", f"{row} does not have the request's {phrase} in it")


def is_identifier(values: Sequence[Any], fewest_digits: int) -> bool:
    """Whether values look like ids: whole numbers of about one length that seldom repeat and are not all round."""
    texts = set(map(str, values))
    if not all(text.isdigit() and len(text) >= fewest_digits for text in texts) or len(set(map(len, texts))) > 2:
        return False
    return len(texts) * 3 > len(values) and any(int(text) % 5 for text in texts)


def is_table(value: Any) -> bool:
    """Whether a value is a record whose keys are data, such as days."""
    return isinstance(value, dict) and sum(bool(re.search(r"\d\d|@", key)) for key in value) * 2 > len(value)


def free_text_fields(label: str, rows: Sequence[Any]) -> set[str]:
    """The labels of the fields in which every row has a text, and few rows the same one."""
    found: dict[str, list[Any]] = defaultdict(list)
    distinct = {digest(row): row for row in rows if isinstance(row, dict)}.values()
    for key, value in (item for row in distinct for item in row.items()):
        found[f"{label}.{key}"].append(value)
    filled = {name: texts for name, texts in found.items() if all(isinstance(text, str) and text for text in texts)}
    return {
        name for name, texts in filled.items() if len(texts) == len(distinct) and 4 < len(set(texts)) >= len(texts) / 4
    }


def _is_an_id(value: Any) -> bool:
    """Whether a value is a code but no email address. A code may be made from a search, and so confirms nothing."""
    return is_a("code", str(value)) and "@" not in str(value)


def _is_name(text: str) -> bool:
    if text.lower() == text.upper():  # A script without capitals.
        return text.isalpha() and len(text) <= 4
    return len(text) <= _LONGEST_NAME and all(word[0].isupper() and not word.isupper() for word in text.split())


def _bound(values: Sequence[float], side: int, barred: Sequence[float], counts: bool, by_digits: bool) -> float:
    """The upper bound for `side` 1, and the lower for -1. It stops short of zero and of each barred number."""
    edge = max(side * value for value in values)
    gap = (max(values) - min(values)) / max(len(set(values)) - 1, 1)
    margin = gap if counts else min(gap, MARGIN * abs(edge))
    is_whole = all(type(value) is int for value in values)
    step = 10 ** math.floor(math.log10(margin)) if margin and not counts else 0.01
    step = max(step, is_whole or (counts and gap >= 1))
    rounded = math.floor if is_whole and not counts and margin < 1 else math.ceil
    bound = rounded(round((edge + margin) / step, 6)) * step
    if by_digits:
        bound = 10 ** len(str(edge)) - 1 if side > 0 else -(10 ** (len(str(-edge)) - 1))
    for limit in (side * number for number in (0, *barred) if edge <= side * number):
        bound = min(bound, max(edge, limit - (1 if is_whole else 0.01)))
    bound = math.ceil(round(bound * 100, 4)) / 100
    return int(side * bound) if bound == int(bound) else side * bound

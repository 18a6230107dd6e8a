"""The functions that a skill's code may call besides the user's tools. Each declines rather than guess."""

import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, date, datetime, time, timedelta
from typing import Any, NoReturn

from evomagentic.skills.induction import mentions, results
from evomagentic.skills.induction.mentions import masked, places_of
from evomagentic.skills.induction.runs import UserRequest, dates_told, digest
from evomagentic.skills.wording import outline

NO_VALUE = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError)
"""The errors that an expression raises on data that it does not apply to."""

_NEXT_WORD = re.compile(r"\s*['\"(]?([^\s'\"(),;。\uff0c\uff09]*\w)")


class NotCoveredError(ValueError):
    """The skill's tests do not cover this request. The message says why, and quotes no other subject's data."""


def has_words(value: object, phrase: object) -> bool:
    """Whether the phrase stands in the value as whole words, in any case."""
    return bool(places_of(str(phrase), str(value)))


def type_of(value: object) -> str:
    types = {bool: "flag", int: "number", float: "number", list: "list", dict: "record"}
    return "nothing" if value is None or value == "" else types.get(type(value), "text")


class Builtins:
    """The functions, bound to one request. Their docstrings go into prompts and into each skill's SKILL.md."""

    def __init__(self, request: UserRequest, values: Mapping[str, str]) -> None:
        self._request, self._values = request, values

    def namespace(self) -> dict[str, Any]:
        now = self._request.now
        known = {"now": now, "today": now.date(), "subject": self._request.subject}
        return known | {name: getattr(self, name) for name in NAMES}

    def decline(self, reason: str) -> NoReturn:
        """Stop, and leave the request to the agent."""
        raise NotCoveredError(str(reason)[:300])

    def require(self, condition: Any, reason: str) -> None:
        """Decline unless the condition holds. Lines that call it are rewritten whenever the tests change."""
        if not condition:
            self.decline(reason)

    def rule(self, condition: Any, text: str) -> None:
        """Decline unless the condition holds, quoting the rule that it stands for. Lines that call it are kept."""
        self.require(condition, f'the rule "{text}" may apply')

    def together(self, *tools: str) -> None:
        """From here on, calls of these tools that follow one another are sent in one message."""

    def agree(self, *options: Any) -> Any:
        """The value that all the options have. It declines if they differ."""
        if any(not results.same(option, options[0]) for option in options):
            self.decline("the runs that it was learned from allow two different ways to handle this one")
        return options[0]

    def rows(self, result: Any) -> list[Any]:
        """A result's rows as a list. A text, such as "No matches", has none."""
        found = [] if isinstance(result, str) or not result else results.rows_of(result)
        return self.decline("a look-up did not give a list") if found is None else found

    def only(self, rows: list[Any]) -> Any:
        """The one row. It declines if there are none or several."""
        return rows[0] if len(rows) == 1 else self.decline(f"a look-up found {len(rows)} matches, and it needs one")

    def least(self, rows: list[Any], field: str) -> Any:
        """The row with the smallest number or the earliest date in a field. It declines on a tie or with no rows."""
        return self._extreme(min, rows, field)

    def greatest(self, rows: list[Any], field: str) -> Any:
        """The row with the largest number or the latest date in a field. It declines on a tie or with no rows."""
        return self._extreme(max, rows, field)

    def _extreme(self, choose: Callable[[Iterable[Any]], Any], rows: list[Any], field: str) -> Any:
        keys = [results.as_moment(row[field]) or mentions.number_of(row[field]) for row in rows]
        best = choose(keys) if keys else None
        return self.only([row for row, key in zip(rows, keys, strict=True) if key == best])

    def date_of(self, text: str, *readings: str) -> date:
        """A `datetime.date` from "March 3", "2025-03-03", "tomorrow" or "Friday". Give each reading that may apply,
        and it declines if they differ: "upcoming", "past", "this year"; for a weekday also "next week", "last week";
        for "03/04/2025", "day first" or "month first"."""
        today = self._request.now.date()
        found: date = self.agree(*(mentions.date_of(text, one, today) for one in readings or mentions.DATE_READINGS))
        return found

    def time_of(self, text: str, *readings: str) -> time:
        """A `datetime.time` from "3pm" or "3:30". The readings are "working hours", "24-hour" and "evening"."""
        found: time = self.agree(*(mentions.time_of(text, one) for one in readings or mentions.TIME_READINGS))
        return found

    def minutes_of(self, text: str) -> int | float:
        """The minutes in "1.5 hours" or "2 weeks"."""
        return mentions.minutes_of(text)

    def days_of(self, text: str) -> int:
        """The days in "3 days" or "2 weeks". Give `timedelta` whole numbers only."""
        days, rest = divmod(mentions.minutes_of(text), 1440)
        return self.decline(f"{text!r} is not a whole number of days") if rest else int(days)

    def number_of(self, text: Any, decimal_mark: str = "") -> int | float:
        """The number in "1,200.50", "4,50" or "$7". It declines "1.200" unless `decimal_mark` is "." or ","."""
        return mentions.number_of(text, decimal_mark)

    def age_of(self, moment: Any, *readings: str) -> float:
        """The days since a date or a time, which are negative if it is still to come."""
        now, found = self._request.now, results.as_moment(moment) if len(str(moment)) > len("yyyy-mm-dd") else None
        if type(moment) in (int, float):
            found = datetime.fromtimestamp(moment / (1000 if moment > 1e11 else 1), UTC)
        if found is None:
            return (now.date() - self.date_of(str(moment), *readings)).days
        span = now - found if now.tzinfo and found.tzinfo else now.replace(tzinfo=None) - found.replace(tzinfo=None)
        return span / timedelta(days=1)

    def is_past(self, value: str) -> bool:
        """Whether a date or a time lies before now. A date is past once its day is over."""
        return self.age_of(value) > 0

    def moved(self, value: str, minutes: float) -> str:
        """An ISO date or time, so many minutes later, written in the same form."""
        found = re.fullmatch(r"(\d{4}-\d\d-\d\d(?:([ T])\d\d:\d\d)?)(.*)", value)
        if not found or not (found[2] or minutes % 1440 == 0):
            self.decline(f"{value!r} cannot be moved by {minutes} minutes")
        later = datetime.fromisoformat(found[1]) + timedelta(minutes=minutes)
        return f"{later:%Y-%m-%d}" + (f"{found[2]}{later:%H:%M}" if found[2] else "") + str(found[3])

    def numbers_in(self, text: str) -> list[str]:
        """The numbers in a text, each as it is written."""
        return re.findall(r"\d+(?:[.,]\d+)*", text)

    def codes_in(self, text: str) -> list[str]:
        """The references and addresses in a text, such as "R-1756" and "ann@mail.test"."""
        return [text[one.start : one.end] for one in mentions.values_in(text) if one.kind == "code"]

    def values_in(self, text: str) -> list[str]:
        """The dates, times, numbers and codes in a text, in order."""
        return [text[one.start : one.end] for one in mentions.values_in(text)]

    def has_words(self, value: Any, phrase: str) -> bool:
        """Whether the phrase stands in the value as whole words, in any case."""
        return has_words(value, phrase)

    def same(self, one: Any, other: Any) -> bool:
        """Whether two values are equal, in any case, and as a number or as its text."""
        return results.same(one, other, any_case=True)

    def outline(self, text: Any, names: bool = False) -> str:
        """A text with "#" for each of the request's values, dates, numbers and codes, and if asked for each name."""
        text = outline(_without([value for value in self._values.values() if not re.search(r"\d", value)], str(text)))
        return re.sub(r"\w+(?: \w+)+", _without_names, text) if names else text

    def shape(self, value: Any) -> str:
        """How a value is written: "9999" for 1200, "A-9" for "T-12", "a@a" for an address, "Aa Aa" for "Ann Lee"."""
        text = str(value)
        if text.isdigit() or re.fullmatch(r"\S+@\S+", text):
            return "9" * len(text) if text.isdigit() else "a@a"
        kinds = ("9" if c.isdigit() else "A" if c.isupper() else "a" if c.isalpha() else c for c in text)
        return re.sub(r"\w*(?:9[Aa]|[Aa]9)\w*", "x", re.sub(r"(\w)\1+", r"\1", "".join(kinds)))

    def type_of(self, value: Any) -> str:
        """ "nothing" for None or an empty text, or else "flag", "number", "text", "list" or "record"."""
        return type_of(value)

    def wording(self) -> str:
        """A fingerprint of how this request is worded, whatever its values."""
        return digest(re.findall(r"\w+", _without(self._values.values(), self._request.text).lower()))[:6]

    def digest(self, value: Any) -> str:
        """A short fingerprint, for comparing with a value that is too long or too personal to write down."""
        return digest(value)

    def instructed(self, label: str) -> str:
        """The word that follows a label in the instructions, as the id follows "Customer id:"."""
        text = self.instructions()
        found = {word[1] for _, end in places_of(label, text) if (word := _NEXT_WORD.match(text, end))}
        return found.pop() if len(found) == 1 else self.decline("the instructions lack a value that it needs")

    def instructions(self) -> str:
        """All that the model would be told before the conversation."""
        return "\n".join(self._request.instructions)

    def date_told(self) -> date:
        """The one date that the instructions give."""
        found = {day for day, _ in dates_told(self._request.instructions)}
        return found.pop() if len(found) == 1 else self.decline("the instructions do not give one date")


def _without(values: Iterable[str], text: str) -> str:
    for value in sorted(values, key=len, reverse=True):
        text = masked(text, places_of(value, text))
    return text


def _without_names(words: re.Match[str]) -> str:
    """Replace each name, meaning two or three capitalised words in a row, by `#`."""
    marked = "".join(("A" if word.istitle() else "a") for word in words[0].split())
    kept = words[0].split()
    for name in reversed(list(re.finditer(r"(?<!A)A{2,3}(?!A)", marked))):
        kept[name.start() : name.end()] = ["#"]
    return " ".join(kept)


NAMES = tuple(name for name in vars(Builtins) if not name.startswith("_") and name != "namespace")
GLOBALS = ("now", "today", "subject")


def manual() -> str:
    """Describe each built-in function in one line, for prompts and SKILL.md."""
    lines = []
    for name in NAMES:
        function = getattr(Builtins, name)
        parameters = list(inspect.signature(function).parameters.values())[1:]
        names = ", ".join(("*" if p.kind is p.VAR_POSITIONAL else "") + p.name for p in parameters)
        lines.append(f"- {name}({names}): {' '.join(function.__doc__.split())}")
    return "\n".join(lines)

"""The functions that a procedure's code may call besides the user's tools. Each declines rather than guess."""

import inspect
import re
from collections.abc import Callable, Iterable
from datetime import date, datetime, time, timedelta
from typing import Any, NoReturn

from evomagentic.skills.procedures import mentions, results
from evomagentic.skills.procedures.runs import UserRequest
from evomagentic.skills.procedures.spans import has_words


class NotCoveredError(Exception):
    """The evidence does not cover this request. The message says why, and holds nothing of anyone else's."""


class Builtins:
    """Bound to one request. The docstrings are shown to a model that writes a procedure."""

    def __init__(self, request: UserRequest) -> None:
        self._request = request

    def decline(self, reason: str) -> NoReturn:
        """Stop, and leave the request to the agent."""
        raise NotCoveredError(str(reason)[:300])

    def agree(self, *options: Any) -> Any:
        """The value that all the options have. It declines if they differ."""
        if any(not results.same(option, options[0]) for option in options):
            self.decline("the runs that it was learned from allow two different ways to handle this one")
        return options[0]

    def rows(self, result: Any) -> list[Any]:
        """A result's rows as a list, which is empty for a text such as "No matches"."""
        found = results.rows_of(result)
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
        and it declines if they differ: "upcoming", "past", "this year"; for a weekday also "next week", "last week"."""
        today = self._request.now.date()
        found: date = self.agree(*(mentions.date_of(text, one, today) for one in readings or mentions.DATE_READINGS))
        return found

    def time_of(self, text: str, *readings: str) -> time:
        """A `datetime.time` from "3pm" or "3:30". The readings are "working hours", "24-hour" and "evening"."""
        found: time = self.agree(*(mentions.time_of(text, one) for one in readings or mentions.TIME_READINGS))
        return found

    def minutes_of(self, text: str) -> int | float:
        """The minutes in "1.5 hour", "half an hour" or "2 weeks"."""
        return mentions.minutes_of(text)

    def days_of(self, text: str) -> int:
        """The days in "3 days" or "2 weeks". Give `timedelta` whole numbers only."""
        return mentions.days_of(text)

    def number_of(self, text: Any) -> int | float:
        """The number in "1,200", "$4.50" or "three"."""
        return mentions.number_of(text)

    def numbers_in(self, text: str) -> list[str]:
        """The numbers in a text, each as it is written."""
        return re.findall(r"\d+(?:,\d{3})*(?:\.\d+)?", text)

    def codes_in(self, text: str) -> list[str]:
        """The references and addresses in a text, such as "R-1756" and "ann@mail.test"."""
        return re.findall(r"[\w.+-]+@[\w.-]+\w|\b[A-Za-z]+[-_]?\d[\w-]*", text)

    def meets(self, value: Any, limit: str) -> bool:
        """Whether a number is within a limit such as "more than 10"."""
        return mentions.meets(value, limit)

    def moved(self, value: str, minutes: float) -> str:
        """An ISO date or time, so many minutes later, written in the same form."""
        if not (found := re.fullmatch(r"(\d{4}-\d\d-\d\d(?:([ T])\d\d:\d\d)?)(.*)", value)) or not (
            found[2] or minutes % 1440 == 0
        ):
            self.decline(f"{value!r} cannot be moved by {minutes} minutes")
        later = datetime.fromisoformat(found[1]) + timedelta(minutes=minutes)
        return f"{later:%Y-%m-%d}" + (f"{found[2]}{later:%H:%M}" if found[2] else "") + str(found[3])

    def is_past(self, value: str) -> bool:
        """Whether an ISO date or time lies before now."""
        return results.is_past(value, self._request.now)

    def has_words(self, value: Any, phrase: str) -> bool:
        """Whether the phrase stands in the value as whole words, in any case."""
        return has_words(value, phrase)

    def instructed(self, label: str) -> str:
        """The word that follows a label in the instructions, as the id follows "Customer id:"."""
        pattern = rf"(?<!\w){re.escape(label)}\s*['\"(]?([^\s'\"(),;]*\w)"
        found: set[str] = set(re.findall(pattern, "\n".join(self._request.instructions)))
        return found.pop() if len(found) == 1 else self.decline("the instructions lack a value that it needs")


NAMES = tuple(name for name in vars(Builtins) if not name.startswith("_"))
GLOBALS = ("now", "today", "subject")


def manual() -> str:
    """One line for each function."""
    lines = []
    for name in NAMES:
        function = getattr(Builtins, name)
        parameters = list(inspect.signature(function).parameters.values())[1:]
        names = ", ".join(("*" if p.kind is p.VAR_POSITIONAL else "") + p.name for p in parameters)
        lines.append(f"- {name}({names}): {' '.join(function.__doc__.split())}")
    return "\n".join(lines)

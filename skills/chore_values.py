"""Find the values in one run's request that may differ next time, and find their counterparts in other requests."""

import ast
import keyword
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Literal

from evomagentic.backends.files.tables import tables_in
from evomagentic.skills.skill import FILES, Arguments, Case, Parameter, Value

MONTHS = "January February March April May June July August September October November December".split()  # noqa: SIM905
DATE = re.compile(r"(?<![\w.])(?:\d{4}-\d\d(?:-\d\d)?|\d\d?[./]\d\d?[./]\d{4})(?!\w)")
_PATTERNS = {
    "date": DATE,
    "month": re.compile(rf"\b(?:{'|'.join(MONTHS)})\b"),
    "number": re.compile(r"(?<![\w.])(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+)?(?![\w%])"),
}
_MOST_VALUES = 8


@dataclass(frozen=True)
class RequestValue:
    """A part of a request that can become a parameter."""

    name: str
    kind: Literal["input", "output", "cell", "date", "month", "number"]
    value: Value
    after: str = ""
    """The word that comes before the value in the request."""
    column: str = ""
    """For a `cell`, the column that holds it."""

    @property
    def parameter(self) -> Parameter:
        kind: Literal["string", "integer", "number"] = "string"
        if not isinstance(self.value, str):
            kind = "integer" if isinstance(self.value, int) else "number"
        about = {"input": "The attachment's name", "output": "The name of the file to make"}
        return Parameter(name=self.name, type=kind, description=about.get(self.kind, ""))


def folders_in(case: Case) -> list[str]:
    """The names of the attached folders."""
    return sorted({name.partition("/")[0] for name in case.files if "/" in name})


def request_values(case: Case, program: str) -> list[RequestValue]:
    """The file names, dates and numbers in a request, and the words that are both table cells and in the program."""
    constants = {node.value for node in ast.walk(ast.parse(program)) if isinstance(node, ast.Constant)}
    found: list[RequestValue] = []
    for one in _candidates(case):
        singled_out = not str(one.value).islower() or one.after in ("for", "in")
        if one.kind == "cell" and not (one.value in constants and singled_out):
            continue
        if all(other.value != one.value for other in found):
            found.append(RequestValue(_free_name(one.name, found), one.kind, one.value, one.after, one.column))
    return found[:_MOST_VALUES]


def has_equal_numbers(text: str) -> bool:
    numbers = _PATTERNS["number"].findall(DATE.sub("", text))
    return len(set(numbers)) < len(numbers)


def arguments_for(values: list[RequestValue], case: Case) -> Arguments:
    """Find each value's counterpart in another request. A value that it does not state keeps its old one."""
    left, arguments = list(_candidates(case)), Arguments()
    for wanted in values:
        alike = [one for one in left if (one.kind, one.column) == (wanted.kind, wanted.column)]
        alike = [one for one in alike if _is_usable(one.value, wanted)]
        if best := next((one for one in alike if one.after == wanted.after), alike[0] if alike else None):
            left.remove(best)
        arguments[wanted.name] = wanted.parameter.read(best.value if best else wanted.value)
    return arguments


def _is_usable(value: Value, wanted: RequestValue) -> bool:
    if wanted.kind == "output":
        return PurePosixPath(str(value)).suffix == PurePosixPath(str(wanted.value)).suffix
    return not (isinstance(value, float) and isinstance(wanted.value, int))


def _candidates(case: Case) -> Iterator[RequestValue]:
    """Yield the possible values. No part of the text counts twice, so the 7 of week7.csv is not also a number."""
    text = case.task

    def claimed(pattern: str | re.Pattern[str]) -> Iterator[tuple[str, str]]:
        nonlocal text
        for match in list(re.finditer(pattern, text)):
            before = re.search(r"([A-Za-z]+)[^\w\0]{0,3}$", text[: match.start()][-40:])
            text = text[: match.start()] + "\0" * len(match[0]) + text[match.end() :]
            yield match[0], before[1].lower() if before else ""

    for name in (*case.files, *folders_in(case)):
        yield from (RequestValue("attachment", "input", name) for _ in claimed(_whole(name)))
    for name in case.made:
        yield from (RequestValue("output", "output", name) for _ in claimed(_whole(name)))
    yield from (RequestValue("date", "date", date, after) for date, after in claimed(DATE))
    for column, cell in _cells_named(case.task, case.files):
        yield from (RequestValue(column, "cell", cell, after, column) for _, after in claimed(_whole(cell)))
    yield from (RequestValue("month", "month", month, after) for month, after in claimed(_PATTERNS["month"]))
    for written, after in claimed(_PATTERNS["number"]):
        number = float(written.replace(",", "")) if "." in written else int(written.replace(",", ""))
        is_year = re.fullmatch(r"20\d\d", written) and after not in ("over", "above", "under", "below", "than")
        name = "year" if is_year else after if len(after) > 2 else "number"
        yield RequestValue(name, "number", number, after)


def _whole(text: str) -> str:
    return rf"(?<![\w/-]){re.escape(text)}(?![\w-])"


def _cells_named(text: str, files: Mapping[str, bytes]) -> list[tuple[str, str]]:
    """The cells that a text names, with their columns. The longest come first, so North East precedes North."""
    tables = (table for name, content in files.items() for table in tables_in(name, content))
    columns = (column for table in tables for column in table.columns if column.kind == "text")
    cells = {
        (column.name, str(cell)) for column in columns for cell in set(column.values) if cell and str(cell) in text
    }
    named = (pair for pair in cells if len(pair[1]) > 1)
    return sorted(named, key=lambda pair: (-len(pair[1]), pair))


def _free_name(words: str, taken: list[RequestValue]) -> str:
    name = re.sub("[^a-z0-9]+", "_", words.lower())[:30].strip("_0123456789") or "value"
    if keyword.iskeyword(name) or name in (FILES, "today", "solve", "lines", "str", "map"):
        name = f"given_{name}"
    names = [name, *(f"{name}_{number}" for number in range(2, len(taken) + 2))]
    return next(one for one in names if all(one != other.name for other in taken))

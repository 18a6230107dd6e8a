"""Files without their data: format, sheets, columns and types, and rows that are not data."""

import csv
import io
import json
import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from evomagentic.backends.files import sheets
from evomagentic.backends.files.text import detect
from evomagentic.core.errors import InputError
from evomagentic.skills.skill import Layout, Table
from evomagentic.skills.wording import DeclinedError

_SUMMARY = re.compile(r"(?:grand |sub-? ?)?(?:totals?|sum|summe|average|mean|overall)\b|.*\btotals?:?$", re.IGNORECASE)
_NUMBER = re.compile(r"-?\d+(\.\d+)?(e[-+]?\d+)?", re.IGNORECASE)

Rows = Sequence[Sequence[str]]


class Survey(NamedTuple):
    layouts: dict[str, Layout]
    values: dict[str, set[str]]
    """Of the text columns, by name."""


def survey(files: Mapping[str, bytes]) -> Survey:
    found = Survey({}, defaultdict(set))
    for name, content in files.items():
        try:
            form, tables = _read(name, content)
        except (InputError, csv.Error, ValueError, RecursionError) as error:
            raise DeclinedError(f"{name} cannot be read: {error}") from error
        found.layouts[name] = Layout(
            format=form, tables=tuple(_table(*table, found.values) for table in tables.items())
        )
    return found


def _read(name: str, content: bytes) -> tuple[str, dict[str, Rows]]:
    suffix = PurePosixPath(name).suffix.lower()
    if suffix in sheets.SUFFIXES:
        return suffix, {sheet.name: sheet.rows for sheet in sheets.read_sheets(content, name)}
    if (saved := detect(content)) is None:
        return f"{suffix} binary", {}
    form = f"{suffix} in {saved.encoding}{' with a byte order mark' if saved.mark else ''}"
    if suffix in (".csv", ".tsv"):
        separator = max(",;\t|", key=saved.text.partition("\n")[0].count)
        return f"{form}, separated by {separator!r}", {
            "": list(csv.reader(io.StringIO(saved.text), delimiter=separator))
        }
    if suffix == ".json":
        value = json.loads(saved.text)
        if not isinstance(value, dict) or not any(isinstance(inner, dict | list) for inner in value.values()):
            return f"{form}, {type(value).__name__}", _records(value)
        keys = sorted({re.sub(r"\d+", "0", key) for key in value})
        return f"{form}, with the keys {', '.join(keys)}", {
            key: rows for key in value for rows in _records(value[key]).values()
        }
    if suffix == ".jsonl":
        return form, _records([json.loads(line) for line in saved.text.split("\n") if line.strip()])
    return form, {}


def _records(value: Any) -> dict[str, Rows]:
    if not (isinstance(value, list) and value and all(isinstance(record, dict) for record in value)):
        return {}
    keys = sorted({key for record in value for key in record})
    return {"": [keys, *(["" if record.get(key) is None else str(record[key]) for key in keys] for record in value)]}


def _table(sheet: str, rows: Rows, values: dict[str, set[str]]) -> Table:
    header, *body = [row for row in rows if any(cell.strip() for cell in row)] or [[]]
    columns = {name: [row[place] if place < len(row) else "" for row in body] for place, name in enumerate(header)}
    types = {name: _type(cells) for name, cells in columns.items()}
    for name in (name for name, kind in types.items() if kind.startswith("text")):
        values[name].update(columns[name])
    sums = [cells for name, cells in columns.items() if types[name] == "number" and _ends_in_its_sum(cells)]
    labels = (next(cell.strip() for cell in row if cell.strip()) for row in body)
    oddities = {
        "a row of totals": bool(sums) or any(_SUMMARY.match(label[:80]) for label in labels),
        "no rows": not body,
        "rows longer than its header": any(len(row) > len(header) for row in body),
        "its header repeated": header in body or len(columns) < len(header),
    }
    return Table(sheet=sheet, columns=types, oddities=tuple(name for name, found in oddities.items() if found))


def _type(cells: Sequence[str]) -> str:
    """Dates and formatted numbers go by their punctuation, since code reads `1,5` and `1.5` differently."""
    filled = {cell for cell in cells if cell.strip()}
    if all(_NUMBER.fullmatch(cell) for cell in filled):
        kind = "number"
    elif any(re.search(r"[^\W\dT]", cell) for cell in filled):
        kind = "text" if all(cell == cell.strip() for cell in filled) else "text with stray spaces"
    else:
        kind = "digits with " + "".join(sorted({mark for cell in filled for mark in re.findall(r"\D", cell)}))
        kind += "".join(sorted({f", {order}" for cell in filled if (order := date_order(cell))}))
    return kind + "?" * any(not cell.strip() for cell in cells)


def date_order(text: str) -> str:
    """Day and month cannot be told apart by one value, but the year can."""
    if re.match(r"\d{4}([-/.])\d\d?\1\d", text):
        return "year first"
    return "year last" if re.match(r"\d\d?([-/.])\d\d?\1\d{4}", text) else ""


def _ends_in_its_sum(cells: Sequence[str]) -> bool:
    numbers = [float(cell) for cell in cells]
    return sum(map(bool, numbers)) > 3 and math.isclose(sum(numbers[:-1]), numbers[-1])


def difference(name: str, given: Layout, known: Layout) -> str | None:
    """How a file differs from one that was tested, if it does in any way that code could misread."""
    if given.format != known.format:
        return f"{name} is {given.format}, not {known.format}"
    if (names := [table.sheet for table in given.tables]) != [table.sheet for table in known.tables]:
        return f"{name} has the sheets {', '.join(names)}" if any(names) else f"{name} holds other data"
    for table, tested in zip(given.tables, known.tables, strict=True):
        if list(table.columns) != list(tested.columns):
            return f"{name} has the columns {', '.join(table.columns)}, not {', '.join(tested.columns)}"
        if new := [oddity for oddity in table.oddities if oddity not in tested.oddities]:
            return f"{name} has {new[0]}"
        if gone := [oddity for oddity in tested.oddities if oddity not in table.oddities]:
            return f"{name} does not have {gone[0]}, as the tested files did"
        for column, kind in table.columns.items():
            if tested.columns[column] not in (kind, f"{kind}?"):
                found = "empty cells" if kind == f"{tested.columns[column]}?" else kind.rstrip("?")
                return f"{name} has {found} in the column {column}"
    return None

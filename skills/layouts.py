"""Describes files without their data, so that a skill runs only on files that are like those it was tested on.

What counts depends on the code. One that calls `read_table` or `sql` never sees a separator, a title or a row of
totals, so only its columns' types and the reader's doubts count. One that opens a file itself may trip over any
spelling, so all of them do. Either way, a column that the code does not read counts only by its name, and not even
by that once a test has shown that the code does without it.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from evomagentic.backends.files import tables
from evomagentic.backends.files.columns import (
    LIKELY_ORDER,
    MISSING,
    MIXED_CASE,
    PROVEN_ORDER,
    Column,
    Habits,
    cleaned,
    read_column,
)
from evomagentic.core.errors import InputError
from evomagentic.core.text import encoding_of, text_of
from evomagentic.skills.file_use import FileUse
from evomagentic.skills.skill import Layout, TableLayout
from evomagentic.skills.wording import DeclinedError

_BETWEEN_TRAITS = "; "
_KINDS = {"integer": "numbers", "number": "numbers", "date": "dates", "datetime": "dates with times", "text": "text"}
_QUOTED = re.compile(r'"((?:[^"]|"")*+)"')
_SKIPPED_BY_POSITION = re.compile("totals|above its header|of units|remarks")
"""Code may drop such rows by their place, which in a file without them would drop data."""


class LayoutSummary(NamedTuple):
    """What is known of a task's files."""

    layouts: dict[str, Layout]
    values: dict[str, set[str]]
    """The distinct cells of each text column, by its name, as the code sees them."""
    doubts: list[str]
    """What the reader could not settle in the parts that the code reads. No test makes up for these."""


def survey(files: Mapping[str, bytes], use: FileUse, *, tested: bool = False) -> LayoutSummary:
    """Raises DeclinedError for a file that cannot be read. A `tested` file also vouches for easier spellings."""
    found = LayoutSummary({}, defaultdict(set), [])
    for name, content in files.items():
        try:
            form, read = _read(name, content, use)
        except (InputError, ValueError, RecursionError) as error:
            raise DeclinedError(f"{name} cannot be read: {error}") from error
        text = text_of(content) or "" if use.opens_files and any(table.separator for table in read) else ""
        layouts = []
        for table in read:
            wanted = use.columns_read([column.name for column in table.columns])
            columns = [column for column in table.columns if column.name in wanted]
            layouts.append(_layout(table, columns, text, use, tested, several=len(read) > 1))
            found.doubts.extend(f"{name} has {doubt}" for doubt in _doubts(table, columns, use))
            for column in (column for column in (columns if use.by_name else table.columns) if column.kind == "text"):
                cells = column.spellings if use.opens_files else (str(value or "") for value in set(column.values))
                found.values[column.name].update(cells)
        found.layouts[name] = Layout(format=form, tables=tuple(layouts))
    return found


def _read(name: str, content: bytes, use: FileUse) -> tuple[str, tuple[tables.Table, ...]]:
    suffix = PurePosixPath(name).suffix.lower()
    read = tables.read_tables(content, name) if suffix in tables.SUFFIXES else ()
    if read and not use.opens_files:
        return "a table", read
    if read and not read[0].separator:
        return suffix, read
    if (text := text_of(content)) is None:
        return f"{suffix} binary", ()
    form = f"{suffix} in {encoding_of(content)}".replace("-sig", " with a byte order mark")
    if read:
        return f"{form}, separated by {read[0].separator!r}", read
    if suffix == ".jsonl":
        return form, _records([json.loads(line) for line in text.split("\n") if line.strip()])
    if suffix != ".json":
        return form, ()
    value = json.loads(text)
    if not isinstance(value, dict) or not any(isinstance(inner, dict | list) for inner in value.values()):
        return f"{form}, {type(value).__name__}", _records(value)
    keys = sorted({re.sub(r"\d+", "0", key) for key in value})
    return f"{form}, with the keys {', '.join(keys)}", tuple(t for key in value for t in _records(value[key], key))


def _records(value: Any, sheet: str = "") -> tuple[tables.Table, ...]:
    """A JSON list of objects, as a table."""
    if not (isinstance(value, list) and value and all(isinstance(record, dict) and record for record in value)):
        return ()
    columns = (
        read_column(key, ["" if record.get(key) is None else str(record[key]) for record in value], Habits())
        for key in sorted({key for record in value for key in record})
    )
    return (tables.Table(tuple(columns), notes=(), header_row=0, sheet=sheet),)


def _layout(
    table: tables.Table, read: list[Column], text: str, use: FileUse, tested: bool, several: bool
) -> TableLayout:
    quoted = {cell.replace('""', '"') for cell in _QUOTED.findall(text)}
    traits = {column.name: "" for column in (read if use.by_name else table.columns)}
    for column in read:
        found = [*_traits(column, use, tested), *(_spellings(column, quoted) if use.opens_files else ())]
        traits[column.name] = _BETWEEN_TRAITS.join(dict.fromkeys(found))
    oddities = ["no rows"] if not table.length else []
    if use.opens_files:
        oddities += [note.topic for note in table.notes]
        oddities += ["spaces after its separators"] if text and f'{table.separator} "' in text else []
        oddities += ["quotes in its header"] if quoted & traits.keys() else []
    in_order = use.opens_files or use.takes_whole_rows
    return TableLayout(
        sheet=table.sheet if several or use.opens_files else "",
        columns=traits if in_order else dict(sorted(traits.items())),
        oddities=tuple(oddities),
    )


def _traits(column: Column, use: FileUse, tested: bool) -> Iterator[str]:
    """What is true of a column's values, however they are written."""
    if any(value is not None for value in column.values):
        yield _KINDS[column.kind]
    if None in column.values:
        yield "empty cells"
    fractions = any(isinstance(value, float) and not value.is_integer() for value in column.values)
    if fractions or (tested and use.by_name and not use.truncates):
        yield "decimals"
    for topic in (note.topic for note in column.notes):
        if use.opens_files or topic not in PROVEN_ORDER.values():
            yield topic
        # A guess at the order of day and month is good enough where the tested files had that order.
        for day_first in (True, False) if tested else ():
            if topic in (PROVEN_ORDER[day_first], LIKELY_ORDER[day_first]):
                yield from (PROVEN_ORDER[day_first], LIKELY_ORDER[day_first])


def _spellings(column: Column, quoted: set[str]) -> Iterator[str]:
    """How a column's cells are written, which only code that opens the file sees."""
    cells = {cleaned(cell) for cell in column.spellings} - {""}
    if any(cell != cleaned(cell) for cell in column.spellings):
        yield "stray spaces"
    if not quoted.isdisjoint(column.spellings):
        yield "quotes"
    if any(cell.casefold() in MISSING for cell in cells):
        yield "words for a missing value, such as NA"
    shaped = sorted(cell for cell in cells if re.search(r"\d", cell))
    if column.kind == "text":
        yield from ("leading zeros" for cell in shaped if re.fullmatch(r"0\d+", cell))
        yield from (f"the spelling {cell}" for cell in sorted(cells) if cell.lower() in ("true", "false"))
    elif column.kind in ("integer", "number"):
        shapes = {re.sub(r"\d+", "9", cell).removeprefix("-") for cell in shaped} - {"9"}
        yield from (f"numbers written like {shape}" for shape in sorted(shapes))
    else:
        shapes = {re.sub(r"[^\W\d]{4,}", "aaaa", re.sub(r"[^\W\d]", "a", re.sub(r"\d", "9", cell))) for cell in shaped}
        yield from (f"dates written like {shape}" for shape in sorted(shapes))
        yield from ("leading zeros" for cell in shaped if re.search(r"(?<![\d:])0\d(?![\d:])", cell))


def _doubts(table: tables.Table, read: list[Column], use: FileUse) -> Iterator[str]:
    yield from (note.topic for note in table.notes if note.doubt)
    names = [column.name for column in table.columns]
    for column in read:
        for note in column.notes:
            if note.doubt and not (note.topic == MIXED_CASE and use.ignores_case_in(column.name, names)):
                yield f"{note.topic} in the column {column.name}"


def difference(name: str, given: Layout, known: Layout) -> str | None:
    """How a file differs from one that was tested, if it does in any way that the code could misread."""
    if given.format != known.format:
        return f"{name} is {given.format}, not {known.format}"
    if (names := [table.sheet for table in given.tables]) != [table.sheet for table in known.tables]:
        return f"{name} has the sheets {', '.join(names)}" if any(names) else f"{name} holds other data"
    for table, tested in zip(given.tables, known.tables, strict=True):
        if set(table.columns) < set(tested.columns):
            return f"{name} lacks the column {next(one for one in tested.columns if one not in table.columns)}"
        if list(table.columns) != list(tested.columns):
            return f"{name} has the columns {', '.join(table.columns)}, not {', '.join(tested.columns)}"
        if new := [oddity for oddity in table.oddities if oddity not in tested.oddities]:
            return f"{name} has {new[0]}"
        if gone := [one for one in tested.oddities if one not in table.oddities and _SKIPPED_BY_POSITION.search(one)]:
            return f"{name} does not have {gone[0]}, as the tested files did"
        for column, traits in table.columns.items():
            allowed = ["", *tested.columns[column].split(_BETWEEN_TRAITS)]
            if new := [trait for trait in traits.split(_BETWEEN_TRAITS) if trait not in allowed]:
                return f"{name} has {new[0]} in the column {column}"
    return None

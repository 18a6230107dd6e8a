"""Rearrange a task's files to match the skill's tested ones, so that the code sees what it was written for.

Each file is matched to a tested one by its columns. The code then gets the tested sheet and the tested columns, in
their order and under their names. So an added column or sheet, or another order, changes nothing.
"""

import ast
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from functools import cached_property
from typing import NamedTuple

from evomagentic.backends.files.columns import Column, Habits, folded, read_column
from evomagentic.backends.files.tables import SUFFIXES, Table, read_tables
from evomagentic.core.errors import InputError
from evomagentic.core.text import text_of
from evomagentic.skills.chore_profile import Layout, Profile, TableLayout
from evomagentic.skills.wording import DeclinedError

_OPENING = re.compile(r"open|load\w*|read_(?!table$|text$)\w+|\.read_\w+|\.(open|load\w*|genfromtxt|ExcelFile|connect)")
_WRITING = re.compile(r"\.(?:save|savefig|to_csv|to_excel|ExcelWriter)\(|\Aopen\([^()]*, (?:mode=)?'[wax]b?'")
_HELPERS = ("file_with", "file_named", "folder_of", "stem_of", "number_in", "table_of", "month_number", "rows_made")
"""The functions of `chore_helpers.py.jinja`. They read no cell of an attachment."""
_UNREAD_SHEET = Table((Column("unread", "text", (), ()),), notes=(), header_row=0)


class MissingColumnsError(DeclinedError):
    """A table lacks columns that the code reads. `likely` has the new name that each of them seems to have."""

    def __init__(self, message: str, likely: dict[str, str]) -> None:
        super().__init__(message)
        self.likely = likely


class FileUse:
    """How a skill's code reads its files, as far as the code shows. An argument may name a column too."""

    def __init__(self, code: str, arguments: Iterable[object] = ()) -> None:
        self.code = code
        body = [node for node in ast.parse(code).body if getattr(node, "name", "") not in _HELPERS]
        self.nodes = [node for top in body for node in ast.walk(top)]
        calls = [node for node in self.nodes if isinstance(node, ast.Call)]
        finding = {argument for call in calls if ast.unparse(call.func) in _HELPERS for argument in call.args}
        constants = [node.value for node in self.nodes if isinstance(node, ast.Constant) and node not in finding]
        self.strings = {part for text in constants if isinstance(text, str) for part in (text, *text.split("'")[1::2])}
        """The code's strings, and those that are quoted within them, as in SQL."""
        attributes = (node.attr for node in self.nodes if isinstance(node, ast.Attribute))
        self._said = "\n".join([*self.strings, *attributes, *map(str, arguments)])
        self.names = {node.id for node in self.nodes if isinstance(node, ast.Name)}
        written = {ast.unparse(call.args[0]) for call in calls if call.args and _WRITING.search(ast.unparse(call))}
        reading = (call.func for call in calls if not (call.args and ast.unparse(call.args[0]) in written))
        opens = any(_OPENING.fullmatch(getattr(f, "id", "") or f".{getattr(f, 'attr', '')}") for f in reading)
        self.opens_files = opens or self.names.isdisjoint(("read_table", "sql"))
        """Whether the code reads a table without `read_table` or `sql`, and so depends on the file's format."""

    def named(self, names: Iterable[str]) -> list[str]:
        """Filter names of columns or sheets to those that the code mentions."""
        return [name for name in names if re.search(rf"(?<!\w){re.escape(name)}(?!\w)", self._said, re.IGNORECASE)]


class Input(NamedTuple):
    """One of a task's files, with its tables as the code gets them."""

    name: str
    content: bytes
    layout: Layout
    tables: tuple[Table, ...]
    added: tuple[tuple[Column, ...], ...] = ()
    """For each table, the columns that the tested one lacked and that the code does not mention."""


@dataclass(frozen=True)
class Inputs:
    """A task's files, laid out for a skill."""

    files: Sequence[Input]

    @property
    def contents(self) -> dict[str, bytes]:
        return {file.name: file.content for file in self.files}

    def tables(self, with_added: bool = False) -> dict[str, tuple[Table, ...]]:
        """The tables by file name. `with_added` includes the columns that the tested files lacked."""
        if not with_added:
            return {file.name: file.tables for file in self.files}
        pairs = {file.name: zip(file.tables, file.added, strict=False) for file in self.files}
        return {name: tuple(replace(t, columns=t.columns + more) for t, more in pair) for name, pair in pairs.items()}

    @cached_property
    def values(self) -> dict[str, set[str]]:
        """The distinct cells of each text column, by its name."""
        found: dict[str, set[str]] = defaultdict(set)
        for column in (column for file in self.files for table in file.tables for column in table.columns):
            if column.kind == "text":
                found[column.name].update(str(value or "") for value in set(column.values))
        return found


def as_tested(files: Mapping[str, bytes], use: FileUse) -> Inputs:
    """Describe the layout of each of a test's files. A column counts as unread if the code names only others."""
    found = []
    for name, content in files.items():
        tables, layouts = _tables(name, content, use), []
        sheets = use.named(table.sheet for table in tables) if len(tables) > 1 and not use.opens_files else []
        for table in tables:
            columns = [column.name for column in table.columns] if table.sheet in sheets or not sheets else []
            named = [] if use.opens_files and re.search(r"\b(split|reader)\(", use.code) else use.named(columns)
            unread = tuple(column for column in columns if named and column not in named)
            layouts.append(TableLayout(sheet=table.sheet * (len(tables) > 1), columns=tuple(columns), unread=unread))
        found.append(Input(name, content, Layout(tables=tuple(layouts)), tables))
    return Inputs(found)


def arranged(files: Mapping[str, bytes], use: FileUse, profile: Profile) -> Inputs:
    """The files, laid out as the tested ones that they are most like. Raises DeclinedError if they are like none."""
    if not profile.in_folder and len(tops := {name.split("/")[0] for name in files}) == 1 and tops.isdisjoint(files):
        files = {name.partition("/")[2]: content for name, content in files.items()}
    tables = {name: _tables(name, content, use) for name, content in files.items()}
    found, faults = [], []
    for layouts in profile.layouts:
        try:
            found.append(Inputs(_matched(files, tables, layouts, use, profile)))
        except DeclinedError as error:
            faults.append(error)
    if not found:
        faults.sort(key=lambda fault: not isinstance(fault, MissingColumnsError))
        raise faults[0] if faults else DeclinedError("the files that it was tested on cannot be read any more")
    return min(found, key=lambda inputs: sum(map(_added, inputs.files)))


def _added(file: Input) -> int:
    return sum(map(len, file.added))


def _matched(
    files: Mapping[str, bytes],
    tables: Mapping[str, tuple[Table, ...]],
    layouts: Sequence[Layout],
    use: FileUse,
    profile: Profile,
) -> list[Input]:
    """Assign each file to a tested layout, the closest pairs first. Raises DeclinedError if one is left over."""
    if len(files) < len(layouts) or (len(files) > len(layouts) and not any(layout.many for layout in layouts)):
        wanted = f"{'at least ' * any(layout.many for layout in layouts)}{len(layouts)}"
        raise DeclinedError(f"it has {len(files)} {'file' if len(files) == 1 else 'files'}, not {wanted}")
    fits, faults = [], {}
    for name, (place, layout) in ((name, pair) for name in files for pair in enumerate(layouts)):
        try:
            fits.append((place, _fitted(Input(name, files[name], layout, tables[name]), use, profile)))
        except DeclinedError as error:
            faults[name, place] = error
    chosen, used = dict[str, Input](), set[int]()
    for place, file in sorted(fits, key=lambda pair: _added(pair[1])):
        if file.name not in chosen and (place not in used or file.layout.many):
            chosen[file.name] = file
            used.add(place)
    free = [place for place, layout in enumerate(layouts) if place not in used or layout.many]
    for name in (name for name in files if name not in chosen):
        own = {column.name for table in tables[name] for column in table.columns}
        raise faults[name, max(free, key=lambda place: sum(len(own & {*t.columns}) for t in layouts[place].tables))]
    for layout in (layout for place, layout in enumerate(layouts) if place not in used):
        columns = ", ".join(column for table in layout.tables for column in table.columns)
        raise DeclinedError(f"it has no table with the columns {columns}" if columns else "it has no document")
    return [chosen[name] for name in files]


def _fitted(file: Input, use: FileUse, profile: Profile) -> Input:
    """Find each of a layout's tables in a file, and return the file with them. Raises DeclinedError otherwise."""
    if bool(file.tables) != bool(file.layout.tables):
        raise DeclinedError(f"{file.name} is {'' if file.tables else 'not '}a table, unlike the tested file")
    found = []
    for tested in file.layout.tables:
        fitting, faults = [], []
        same_sheet = [table for table in file.tables if tested.sheet and table.sheet == tested.sheet]
        for table in sorted(
            same_sheet or file.tables, key=lambda t: -len({c.name for c in t.columns} & {*tested.columns})
        ):
            try:
                fitting.append((table.sheet, *_as_layout(file.name, table, tested, use, profile)))
            except MissingColumnsError as error:
                faults.append(error)
        if tested.columns and len(fitting) > 1:
            raise DeclinedError(f"the sheets {fitting[0][0]} and {fitting[1][0]} of {file.name} have the same columns")
        if not fitting:
            raise faults[0]
        _, table, added = fitting[0] if tested.columns else ("", _UNREAD_SHEET, ())
        found.append((replace(table, sheet=tested.sheet or table.sheet), added))
    if use.opens_files:  # Such code gets the file as it is, and the profile has the file's whole form.
        return file
    return file._replace(tables=tuple(table for table, _ in found), added=tuple(added for _, added in found))


def _as_layout(
    name: str, table: Table, tested: TableLayout, use: FileUse, profile: Profile
) -> tuple[Table, tuple[Column, ...]]:
    """The table with the tested columns and any other that the code mentions, and the columns that are left over."""
    left, columns, missing = {column.name: column for column in table.columns}, [], []
    for wanted in tested.columns:
        names = (*profile.column_names.get(wanted, ()), *(own for own in left if folded(own) == folded(wanted)))
        others = (own for own in names if own in left and own not in tested.columns and not use.opens_files)
        if own := wanted if wanted in left else next(others, None):
            columns.append(replace(left.pop(own), name=wanted))
        elif wanted in tested.unread:
            columns.append(Column(wanted, "text", [None] * table.length, ()))
        else:
            missing.append(wanted)
    # Code that was edited to know a column's new name may do without the old one.
    mentioned = [left.pop(own) for own in list(left) if own in use.strings]
    if len(missing) > sum(column.name not in profile.columns for column in mentioned):
        places = {column.name: place for place, column in enumerate(table.columns)}
        likely: dict[str, str] = {}
        for wanted in missing:
            scores = {
                own: SequenceMatcher(None, folded(wanted), folded(own)).ratio()
                + (places[own] == tested.columns.index(wanted)) / 2
                + (len(left) == 1) / 2
                for own in left
                if own not in likely.values()
            }
            if scores and max(scores.values()) >= 0.5:
                likely[wanted] = max(scores, key=scores.__getitem__)
        has = (
            f"has a column `{likely[missing[0]]}`, where the skill expects"
            if missing[0] in likely
            else "lacks the column"
        )
        raise MissingColumnsError(
            f"{name} {has} `{missing[0]}`", likely if len(likely) == len(missing) and not use.opens_files else {}
        )
    return replace(table, columns=(*columns, *mentioned)), tuple(left.values())


def _tables(name: str, content: bytes, use: FileUse) -> tuple[Table, ...]:
    """Read a file's tables. Lists of objects in JSON count, and a .txt file does if the code uses `read_table`."""
    suffix = f".{name.lower().rpartition('.')[2]}"
    try:
        if suffix in SUFFIXES and not (suffix == ".txt" and (use.opens_files or "read_text" in use.names)):
            return read_tables(content, name)
        if suffix not in (".json", ".jsonl"):
            return ()
        text = text_of(content) or ""
        value = (
            json.loads(text) if suffix == ".json" else [json.loads(line) for line in text.split("\n") if line.strip()]
        )
    except (InputError, ValueError, RecursionError) as error:
        raise DeclinedError(f"{name} cannot be read: {error}") from error
    found = []
    for key, records in value.items() if isinstance(value, dict) else [("", value)]:
        with suppress(AttributeError, TypeError):  # It is no list of objects.
            keys = sorted({key for record in records for key in record.keys()})  # noqa: SIM118
            cells = {key: ["" if one.get(key) is None else str(one[key]) for one in records] for key in keys}
            columns = tuple(read_column(key, cells[key], Habits()) for key in keys)
            found += [Table(columns, notes=(), header_row=0, sheet=key)] if columns else []
    return tuple(found)

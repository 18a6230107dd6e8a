"""Tells the model which tables there are, how to get them, what was left out of them and what is in doubt."""

import json
from collections.abc import Iterator

from evomagentic.backends.files.paths import Place
from evomagentic.backends.files.table_database import files_in, table_files, tables_at
from evomagentic.backends.files.tables import Table
from evomagentic.core.clipping import one_line, quoted
from evomagentic.core.errors import InputError
from evomagentic.core.templates import render
from evomagentic.core.workspace import Workspace

_MOST_FILES, _MOST_TABLES, _MOST_NOTES = 8, 16, 12
_DOCUMENTS = (".pdf", ".docx", ".pptx", ".epub")
_MOST_ROWS = 100_000
"""How many rows are read for the notes. A program still gets them all."""
_LONGEST_LINE, _LONGEST_NOTE = 1200, 400


def table_notes(workspace: Workspace, sql: bool, attached_only: bool) -> str:
    """Describe a workspace's tables for the coder's prompt. With `sql`, it advises queries in place of pandas."""
    files = [
        (name, place)
        for name, place in table_files(workspace).items()
        if not attached_only or place.path.parts[1] == "attachments"
    ]
    files.sort(key=lambda file: file[1].path.suffix == ".txt")
    entries = [entry for name, place in files[:_MOST_FILES] for entry in _entries(name, place)]
    more = len(files) > _MOST_FILES or len(entries) > _MOST_TABLES
    documents = any(place.path.suffix.lower() in _DOCUMENTS for place in files_in(workspace))
    return render("backends/files/table_notes", tables=entries[:_MOST_TABLES], sql=sql, more=more, documents=documents)


def _entries(name: str, place: Place) -> Iterator[list[str]]:
    try:
        tables = tables_at(place, name, _MOST_ROWS)
    except InputError as error:
        if place.path.suffix != ".txt":
            yield [one_line(f"read_table cannot give this one: {error}", _LONGEST_NOTE)]
        return
    for sql_name, table in tables.items():
        yield describe(table, str(place), several=len(tables) > 1, sql_name=sql_name)


def describe(table: Table, path: str, several: bool, sql_name: str = "") -> list[str]:
    """A line with the call that gives a table and with its columns, then a line for each note, the doubts first."""
    sheet = f", sheet={json.dumps(table.sheet, ensure_ascii=False)}" if several else ""
    columns = ", ".join(
        f"{quoted(column.name)} {column.kind}{' or None' * (None in column.values)}" for column in table.columns
    )
    in_sql = f", in SQL {sql_name}" if sql_name else ""
    call = f"read_table({json.dumps(path, ensure_ascii=False)}{sheet})"
    notes = [(note, "") for note in table.notes]
    notes += [(note, f"{quoted(column.name)}: ") for column in table.columns for note in column.notes]
    told = [f"- {about}{note.text}" for note, about in sorted(notes, key=lambda one: not one[0].doubt) if note.text]
    if table.hidden:
        told.insert(0, "- read_table(..., hidden=False) leaves out hidden rows. Say whether you counted them.")
    if table.cut:
        told.insert(0, "- Only its start was looked at. Check the rest for other types and spellings.")
    heading = one_line(f"{call}{in_sql}, {'over ' * table.cut}{table.length:,} rows: {columns}", _LONGEST_LINE)
    return [heading, *(one_line(line, _LONGEST_NOTE) for line in told[:_MOST_NOTES])]

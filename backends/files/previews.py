"""The start of a file, as the plan sees it."""

from evomagentic.backends.files import contents, documents, tables, tree
from evomagentic.backends.files.paths import Place
from evomagentic.core.errors import InputError

_SAMPLED_ROWS = 250


def kind_of(entry: tree.TreeEntry) -> str:
    """What to say of a file whose preview is not the file as it is written."""
    suffix = entry.place.path.suffix.lower() if entry.is_file else ""
    kind = documents.DOCUMENTS.get(suffix) or {".zip": "an archive", ".xlsx": "an Excel workbook"}.get(suffix)
    return f", {kind}" if kind else ""


def opening(place: Place, reader: contents.Reader) -> str:
    """A table begins at its header, whatever is above it. One damaged file must not keep a plan from being made."""
    try:
        found = reader.load(place, preview=True)
        table = _first_table(place) if found.text else None
    except InputError as error:
        return str(error)
    if table and table.sheet:
        rows = [[column.name for column in table.columns], *table.rows[:2]]
        sheets = ", ".join(line.removeprefix("## ") for line in found.text.split("\n") if line.startswith("## Sheet "))
        return "\n".join([*(" | ".join("" if cell is None else str(cell) for cell in row) for row in rows), sheets])
    if table:
        return found.text.split("\n", table.header_row)[-1]
    return f"This is {found.binary}." if found.binary else found.text


def _first_table(place: Place) -> tables.Table | None:
    if place.path.suffix.lower() not in tables.SUFFIXES or place.host.stat().st_size > tables.LARGEST:
        return None
    return next(iter(tables.read_tables(contents.read_bytes(place, tables.LARGEST), str(place), _SAMPLED_ROWS)), None)

"""The start of a file, as the plan sees it."""

from evomagentic.backends.files import documents, tables, tree
from evomagentic.backends.files.contents import Reader
from evomagentic.backends.files.paths import Place
from evomagentic.core.errors import InputError


def kind_of(entry: tree.Entry) -> str:
    """Where what follows is not the file as it is written."""
    suffix = entry.place.path.suffix.lower() if entry.is_file else ""
    kind = documents.DOCUMENTS.get(suffix) or {".zip": "an archive", ".xlsx": "an Excel workbook"}.get(suffix)
    return f", {kind}" if kind else ""


def opening(place: Place, reader: Reader) -> str:
    """A table begins at its header, whatever is above it. One damaged file must not keep a plan from being made."""
    try:
        found = reader.load(place, preview=True)
        tabular = (
            found.text and place.path.suffix.lower() in tables.SUFFIXES and place.host.stat().st_size <= tables.LARGEST
        )
        table = next(iter(tables.read_tables(place, tables.SAMPLED_ROWS)), None) if tabular else None
    except InputError as error:
        return str(error)
    if table and table.sheet:
        sheets = ", ".join(line.removeprefix("## ") for line in found.text.split("\n") if line.startswith("## Sheet "))
        return "\n".join([" | ".join(table.columns), *(" | ".join(row) for row in table.rows[:2]), sheets])
    if table and table.skipped:
        return found.text.split("\n", table.skipped)[-1]
    return f"This is {found.binary}." if found.binary else found.text

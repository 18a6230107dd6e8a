"""Extract the data from a file that a skill made, ignoring its styling, so that a test can compare two such files.

Two programs for one chore seldom agree on sheet names, headings, colours or a row of totals. They have to agree on the
rows of data and on the kinds of charts.
"""

import hashlib
import io
import json
import math
import re
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime, time
from pathlib import PurePosixPath

from evomagentic.backends.files.delimited import split_rows
from evomagentic.core.clipping import one_line
from evomagentic.core.errors import InputError
from evomagentic.core.text import text_of
from evomagentic.skills.skill import Contents, Value

Row = tuple[Value, ...]

PICTURE = "a picture"
_PICTURES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".pdf")
_NUMBER = re.compile(r"[-+]?[$€£]?(?:0|[1-9]\d{0,2}(?:,\d{3})+|[1-9]\d{0,14})(?:\.\d+)?")
_TOKEN = re.compile(r"[-+]?[$€£]?\d+(?:[,.:/-]\d+)*|[^\W_]+")
_TOTAL = re.compile(r"(grand |sub)?totals?\W*", re.IGNORECASE)
_ORDERED = re.compile(r"\b(sort|rank|order(ed)? by|in order|top\b|\w+est first|ascending|descending)", re.IGNORECASE)
_STAMPS = re.compile(rb"/(?:CreationDate|ModDate) ?\([^)]*\)|/ID\s*\[[^\]]*\]|<dc:date>.*?</dc:date>")
_MOST_SEARCHED, _LARGEST_PART = 2000, 200_000_000


def contents_of(name: str, data: bytes, plotted: Sequence[float] = ()) -> Contents:
    """Parse a file. `plotted` are the values in a picture's bars, lines and wedges, if they were recorded."""
    suffix = PurePosixPath(name).suffix.lower()
    digest = hashlib.sha256(_STAMPS.sub(b"", data)).hexdigest()
    if suffix in _PICTURES or (suffix == ".svg" and b"matplotlib" in data):
        return Contents(rows=tuple((_cell(value),) for value in plotted), charts=(PICTURE,), digest=digest)
    try:
        if suffix in (".xlsx", ".xlsm", ".docx", ".pptx"):
            return _office(data, suffix)
        if (text := text_of(data)) is None:
            return Contents(digest=digest)
        if suffix in (".csv", ".tsv"):
            return _tables([split_rows(text, name, None)[0]], ())
        if suffix == ".json":
            text = json.dumps(json.loads(text), indent=0, sort_keys=True, ensure_ascii=False)
    except (InputError, ValueError, KeyError, OSError, SyntaxError, RecursionError, zipfile.BadZipFile):
        return Contents(digest=digest)
    return Contents(rows=_lines(_without_markup(text) if suffix in (".html", ".htm") else text))


def _office(data: bytes, suffix: str) -> Contents:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > _LARGEST_PART:
            raise InputError("It unpacks to too much.")
        names = sorted(archive.namelist())
        drawn = b"".join(archive.read(name) for name in names if re.search(r"/charts/chart\d*\.xml$", name))
        kinds = re.findall(r"<(?:\w+:)?(\w+?)(?:3D)?Chart>", drawn.decode(errors="replace"))
        charts = (*(f"a {kind} chart" for kind in kinds), *(PICTURE for name in names if "/media/" in name))
        if suffix in (".docx", ".pptx"):
            parts = (archive.read(n).decode() for n in names if re.search(r"(/document|/slides/slide\d+)\.xml$", n))
            return Contents(rows=_lines("\n".join(map(_without_markup, parts))), charts=charts)
    from openpyxl import load_workbook

    # Formulas count by their text, since a workbook that no spreadsheet has opened holds no results for them.
    sheets = load_workbook(io.BytesIO(data), read_only=True).worksheets
    return _tables((sheet.iter_rows(values_only=True) for sheet in sheets), charts)


def _without_markup(text: str) -> str:
    text = re.sub(r"<(style|script)\b.*?</\1>", "", text, flags=re.DOTALL)
    return re.sub(r"<[^<>]*>", " ", re.sub(r"</(?:\w:)?(?:p|tr|li|h\d|div)>", "\n", text))


def _lines(text: str) -> tuple[Row, ...]:
    return tuple(row for line in text.splitlines() if (row := tuple(map(_cell, _TOKEN.findall(line)))))


def _tables(sheets: Iterable[Iterable[Sequence[object]]], charts: tuple[str, ...]) -> Contents:
    """Split sheets into data and headings. The headings are any titles, and the header if it has no numbers."""
    headings, data = list[str](), list[Row]()
    for sheet in sheets:
        rows = [row for cells in sheet if (row := tuple(_cell(cell) for cell in cells if cell not in (None, "")))]
        header = next((number for number, row in enumerate(rows) if len(row) > 1), 0)
        start = header + (bool(rows) and all(isinstance(cell, str) for cell in rows[header]))
        headings += [" | ".join(map(str, row)) for row in rows[:start]]
        data += rows[start:]
    return Contents(headings=tuple(headings), rows=tuple(data), charts=charts)


def _cell(value: object) -> Value:
    if isinstance(value, datetime):
        return value.date().isoformat() if value.time() == time() else value.isoformat(" ")
    if isinstance(value, str) and _NUMBER.fullmatch(value.strip()):
        value = float(re.sub("[$€£,]", "", value))
    if isinstance(value, bool) or not isinstance(value, int | float) or not math.isfinite(value):
        return str(value).strip()
    return int(value) if value == int(value) else float(f"{value:.12g}")


def difference(task: str, made: Mapping[str, Contents], verified: Mapping[str, Contents]) -> str | None:
    """Say how the files that a skill made differ from the confirmed ones, or return None."""
    for name, wanted in verified.items():
        alike = [other for other in made if PurePosixPath(other).suffix == PurePosixPath(name).suffix]
        # A file that the task does not name may be called anything.
        candidates = [name] if name in made else [] if name in task else alike
        in_order = bool(_ORDERED.search(task)) or _is_ranking(wanted)
        faults = [_difference(made[other], wanted, in_order) for other in candidates]
        if all(faults):
            return f"{candidates[0]} {faults[0]}" if faults else f"it does not make {name}"
    return None


def _difference(made: Contents, verified: Contents, in_order: bool) -> str | None:
    if missing := Counter(verified.charts) - Counter(made.charts):
        return f"lacks {next(iter(missing))}"
    if verified.digest and not (made.rows and verified.rows):
        unwatched = bool(made.rows)  # The confirmed picture's values are unknown, so any plot passes.
        return None if unwatched or made.digest == verified.digest else "holds something else"
    if made.rows == verified.rows:
        return None
    rows, wanted = ([row for row in one.rows if not _is_total(row)] for one in (made, verified))
    if len(rows) != len(wanted):
        return f"has {len(rows)} rows of data, not {len(wanted)}"
    totals = [row for row in made.rows if _is_total(row)]
    wrong = (r for r in verified.rows if totals and _is_total(r) and not any(_holds(one, r[1:]) for one in totals))
    lacking = next(_lacking(rows, wanted, in_order), None) or next(wrong, None)
    if lacking and in_order and not any(_lacking(rows, wanted, False)) and lacking in wanted:
        return "has its rows in another order"
    return f"lacks the row {one_line(' | '.join(map(str, lacking)), 160)}" if lacking else None


def _is_ranking(contents: Contents) -> bool:
    """Whether the rows are sorted by an amount, largest first, which shows in any language that their order matters."""
    rows = [row for row in contents.rows if not _is_total(row)]
    columns = [[cell for cell in column if not isinstance(cell, str)] for column in zip(*rows, strict=False)]
    return any(len(one) == len(rows) and len(set(one)) > 2 and one == sorted(one, reverse=True) for one in columns)


def _is_total(row: Row) -> bool:
    return bool(row and _TOTAL.fullmatch(str(row[0])))


def _lacking(rows: list[Row], wanted: list[Row], in_order: bool) -> Iterator[Row]:
    if in_order:
        yield from (other for row, other in zip(rows, wanted, strict=True) if not _holds(row, other))
        return
    spare = list((Counter(rows) - Counter(wanted)).elements())
    for other in (Counter(wanted) - Counter(rows)).elements():
        if twin := next((row for row in spare[:_MOST_SEARCHED] if _holds(row, other)), None):
            spare.remove(twin)
        else:
            yield other


def _holds(row: Row, wanted: Row) -> bool:
    """Whether a row has the wanted cells in order. It may have other cells too."""
    cells = iter(row)
    return all(any(_same(cell, other) for cell in cells) for other in wanted)


def _same(a: Value, b: Value) -> bool:
    """Whether two cells are equal. One program may round to cents, where another leaves that to the cell's format."""
    if isinstance(a, str) or isinstance(b, str):
        return a == b
    return any(math.isclose(x, y, rel_tol=1e-9) for x, y in ((a, b), (round(a, 2), b), (a, round(b, 2))))


def in_words(name: str, contents: Contents, most_rows: int = 12) -> str:
    """Describe a file's contents in a few lines, for the critic and for `skills show`."""
    lines = [*contents.headings[:4], *(" | ".join(map(str, row)) for row in contents.rows[:most_rows])]
    more = [f"and {len(contents.rows) - most_rows:,} more rows"] if len(contents.rows) > most_rows else []
    charts = f", with {' and '.join(contents.charts)}" if contents.charts else ""
    return "\n".join([f"{name}{charts}:", *(f"  {one_line(line, 200)}" for line in lines + more)])

"""Tells a table's header and data from the titles, remarks and repeated headers around them."""

import re
import unicodedata
from collections.abc import Sequence, Set
from statistics import median_high

from evomagentic.backends.files.columns import MISSING, ColumnNote, cleaned
from evomagentic.backends.files.dates import parse_date
from evomagentic.backends.files.numbers import either_number
from evomagentic.backends.files.stopping import interruptible
from evomagentic.core.clipping import one_line, quoted

Row = list[str]

HEADER_WITHIN = 50
_REMARK = re.compile(
    r"#\D|[*(]|-{3}|[\w ]+: |(?:source|notes?|generated|exported|printed|created|page|end of)\b|\d+ (?:rows|records)\b",
    re.IGNORECASE,
)
_RULE = re.compile(r"[\s:]*[-=_]{3}[-=_:\s]*")


def find_header(given: Sequence[Row], headings: Set[str] = frozenset()) -> int | None:
    """Return the index of the header row, or None if all rows are empty.

    Where some of the expected `headings` occur, it is the first row with the most of them.
    """
    known = [len(headings & set(map(heading_key, row))) for row in given[:HEADER_WITHIN]] if headings else []
    if any(known):
        return known.index(max(known))
    first = next((number for number, row in enumerate(interruptible(given)) if is_filled(row)), None)
    if first is None:
        return None
    return first + _header([list(map(cleaned, row)) for row in given[first : first + 4 * HEADER_WITHIN]])


def heading_key(heading: str) -> str:
    """Normalise a heading, so that `**Task:**` and `task` compare equal."""
    return re.sub(r'[\s\ufeff\u200b*:"]', "", unicodedata.normalize("NFKC", heading)).casefold()


def is_filled(row: Row) -> bool:
    return bool(cleaned("".join(row)))


def width_of(row: Row) -> int:
    return max((number + 1 for number, cell in enumerate(row) if cleaned(cell)), default=0)


def _header(rows: Sequence[Row]) -> int:
    """Find the first row that is about as full as the data rows, which a title or a line like `Date: ...` is not."""
    filled = {number: sum(map(bool, row)) for number, row in enumerate(rows) if any(row)}
    comments = [number for number in filled if rows[number][0].startswith("# ")]
    # A comment with commas in it is no header, unless values follow it at once.
    for number in comments:
        if number + 1 in filled and not has_values(rows[number + 1]):
            del filled[number]
    usual, top = median_high(filled.values()), list(filled)[:HEADER_WITHIN]

    def fits(number: int) -> bool:
        row, count = rows[number], filled[number]
        beside_an_index = not row[0] and count == usual - 1
        nearly = count > max(usual / 2, 1) and not next(filter(None, row)).endswith(":")
        return count >= usual or ((nearly or beside_an_index) and number + 1 in filled)

    first = next(filter(fits, top), top[0])
    # Headings that each span several columns stand above the header.
    below = rows[first + 1 : first + 3]
    if len(below) == 2 and filled.get(first + 1, 0) > filled[first] and rows[first][0] and _are_names(below[0]):
        first += has_values(below[1])
    # A header has no values in it, unlike `Account,12345` above a statement, and is not set apart from its rows.
    if has_values(rows[first]) or first + 1 not in filled or rows[first][0].endswith(":"):
        later = (n for n in top if n > first and filled[n] >= filled[first] and _are_names(rows[n]))
        above_values = (n for n in later if n + 1 in filled and has_values(rows[n + 1]))
        return next((n for n in above_values if filled[n] > filled[first] or n - 1 not in filled), first)
    return first


def _are_names(row: Row) -> bool:
    return not has_values(row) and not any(cell and cell.casefold() in MISSING for cell in row)


def has_values(row: Row) -> bool:
    """Whether a row holds numbers or dates. Years do not count, since they often name columns."""
    return any((either_number(c, ".") or parse_date(c)) and not re.fullmatch(r"(19|20)\d\d", c) for c in row)


def data_rows(given: Sequence[Row], start: int, header: Row) -> tuple[list[Row], list[ColumnNote]]:
    """The rows below the header, without empty ones, remarks, and the title and header of a file that was appended."""
    titles = {_key(row) for row in given[:start] if is_filled(row)}
    names, width = _key(header), sum(map(bool, header))
    openings = {*names, *(title[0] for title in titles)}
    notes = (
        [ColumnNote(f"{start} rows above its header", _left_out("above the header", given[:start]))] if start else []
    )
    rows: list[Row] = []
    remarks: list[Row] = []
    order: list[int] | None = None
    after_gap: set[int] = set()
    repeated = False
    for row in interruptible(given[start + 1 :]):
        if not is_filled(row):
            after_gap.add(len(rows))
            continue
        opening = " ".join(cleaned(row[0]).split()).casefold()
        key = _key(row) if opening in openings else ()
        if key and sorted(key) == sorted(names):
            repeated, order = True, None if key == names else [key.index(name) for name in names]
            # Its title need not be the first one's, as when it names another month.
            while titles and rows and width > 1 and _is_lone(rows[-1]):
                remarks.append(rows.pop())
        elif key in titles or (width > 1 and opening.startswith(("# ", "##")) and _is_lone(row)):
            remarks.append(row)
        elif not opening.strip(":-=_") and _RULE.fullmatch("".join(row)):
            after_gap.add(len(rows))
        else:
            if order:
                row[:] = [row[at] if at < len(row) else "" for at in order]
            rows.append(row)
    end = _footer_start(rows, after_gap, width)
    remarks += rows[end:]
    if repeated:
        notes.append(ColumnNote("its header repeated", "Its header is repeated below, which is left out."))
    if remarks:
        notes.append(ColumnNote("remarks among its rows", _left_out("that are not data", remarks)))
    if after_gap:
        notes.append(ColumnNote("empty rows"))
    return rows[:end], notes


def _key(row: Row) -> tuple[str, ...]:
    return tuple(" ".join(cleaned(cell).split()).casefold() for cell in row[: width_of(row)])


def _is_lone(row: Row) -> bool:
    """Whether a row has just one filled cell, which is text."""
    cells = [cell for cell in map(cleaned, row) if cell]
    return len(cells) == 1 and not has_values(cells)


def _footer_start(rows: Sequence[Row], after_gap: set[int], width: int) -> int:
    """Find where the footer starts: trailing one-cell rows that follow a gap, or read as a remark or a sentence."""
    start = len(rows)
    for number in range(len(rows) - 1, 0, -1):
        row = rows[number]
        text = cleaned("".join(row))
        if width > 1 and _is_lone(row):
            if number in after_gap or _REMARK.match(text) or (len(row) == 1 and " " in text):
                start = number
        elif number in after_gap and _REMARK.match(text) and width_of(row) <= 2:
            start = number
        else:
            break
    return start


def _left_out(which: str, rows: Sequence[Row]) -> str:
    shown = [shown_row(row) for row in rows if is_filled(row)]
    return f"Lines {which} are left out: {', '.join(shown[:3])}." if shown else ""


def shown_row(row: Row) -> str:
    return quoted(one_line(", ".join(filter(None, map(cleaned, row))), 80))

"""Finds the rows of a table that sum up other rows, which a program would otherwise count twice."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import accumulate

from evomagentic.backends.files.columns import ColumnNote, cleaned
from evomagentic.backends.files.numbers import either_number
from evomagentic.backends.files.rows import Row, shown_row
from evomagentic.backends.files.stopping import interruptible

_WORD = (
    r"(?:grand |sub[- ]?|sous-)?(?:totals?|totale|totaal|totalt)|sum|summa|suma|soma|(?:gesamt|zwischen)?summe"
    r"|(?:ins)?gesamt(?:ergebnis)?|overall|average|mean|итого|всего|[合小総总][計计]"
)
_BARE_LABEL = re.compile(rf"\W*(?:{_WORD}|all)\W*", re.IGNORECASE)
_LABEL = re.compile(rf"^\W*(?:{_WORD})\b|\b(?:{_WORD})\W*$|^all$", re.IGNORECASE)
_NEVER_A_NAME = re.compile(r"\b(?:grand |sub[- ]?|sous-)total|zwischensumme|gesamtsumme|totals?:$", re.IGNORECASE)
_PLAIN_TOTAL = re.compile(r"\W*(?:totals?|sum|summe|gesamt)\W*", re.IGNORECASE)
_FEWEST_BY_CHANCE = 4
_ROWS_TRIED = 20
_MOST_TOTALS_TRIED = 200


def find_totals(rows: Sequence[Row], decimal: str) -> tuple[set[int], list[ColumnNote]]:
    """The positions of the rows of totals, and notes on them and on rows that may be such.

    A label alone is not enough, since Total is also a firm. The row has to add up as well, or to lack the text that
    every other row has.
    """
    if len(rows) < 2:
        return set(), []
    labels = _unlabelled(rows, decimal) | _labels(rows)
    sums = _Sums(rows, set(labels), decimal)
    totals = _confirmed(labels, rows, sums)
    uses = Counter(labels.values())
    # A label that is on many rows and sums up none is a value, as Average is beside Good and Poor.
    bare = {n: label for n, label in labels.items() if uses[label] <= 2 and _BARE_LABEL.fullmatch(label)}
    if labels.keys() - totals - bare.keys():
        # Some rows have turned out to be data, which the totals include.
        sure = {n: label for n, label in labels.items() if n in totals or n in bare or _PLAIN_TOTAL.fullmatch(label)}
        sums = _Sums(rows, set(sure), decimal)
        totals |= _confirmed(sure, rows, sums)
    notes = []
    if totals:
        shown = ", ".join(shown_row(rows[number]) for number in sorted(totals)[:3])
        where = "a row of totals" if totals == {len(rows) - 1} else "rows of subtotals"
        notes.append(ColumnNote(where, f"Rows of totals are left out ({len(totals)}): {shown}."))
    kept = [n for n in sorted(bare.keys() - totals) if n == len(rows) - 1 or _PLAIN_TOTAL.fullmatch(bare[n])]
    if kept:
        text = f"The row {shown_row(rows[kept[0]])} is kept, since it does not add up, but it may be a total."
        notes.append(ColumnNote("a row that may be a total", text, doubt=True))
    elif (suspect := sums.unnamed_total()) is not None:
        text = f"The row {shown_row(rows[suspect])} is kept, but it may be a total: it is the sum of the rows above it."
        notes.append(ColumnNote("a row that may be a total", text, doubt=True))
    return totals, notes


def _unlabelled(rows: Sequence[Row], decimal: str) -> dict[int, str]:
    """The rows with nothing but numbers, in a table whose first row has text too."""
    texts = [n for n, cell in enumerate(map(cleaned, rows[0])) if cell and not either_number(cell, decimal)]
    blank = (number for number, row in enumerate(rows) if not row[texts[0]].strip()) if texts else ()
    return {
        number: ""
        for number in interruptible(blank)
        if all(either_number(cell, decimal) for cell in map(cleaned, rows[number]) if cell)
    }


def _labels(rows: Sequence[Row]) -> dict[int, str]:
    """The rows that have a cell such as "Total" or "North subtotal"."""
    cells = {cell for row in interruptible(rows) for cell in row if len(cell) < 60 and not cell[-1:].isdigit()}
    cells |= {row[0] for row in rows if row[0].lstrip()[:3].lower() in ("tot", "sub", "gra", "sum")}
    found = {cell for cell in interruptible(cells) if _LABEL.search(cleaned(cell))}
    labelled = (number for number, row in enumerate(rows) if not found.isdisjoint(row)) if found else ()
    return {number: next(cleaned(cell) for cell in rows[number] if cell in found) for number in labelled}


def _confirmed(labels: dict[int, str], rows: Sequence[Row], sums: "_Sums") -> set[int]:
    """Return the labelled rows that are totals. One may add up by chance, so most rows with its label have to."""
    groups: dict[str, list[int]] = defaultdict(list)
    for number, label in labels.items():
        groups[label].append(number)
    totals: set[int] = set()
    for label, numbers in interruptible(groups.items()):
        tried = [_is_total(number, label, rows, sums) for number in numbers[:_ROWS_TRIED]]
        if 3 * sum(tried) >= 2 * len(tried):
            totals.update(number for number in interruptible(numbers) if _is_total(number, label, rows, sums))
    return totals


def _is_total(number: int, label: str, rows: Sequence[Row], sums: "_Sums") -> bool:
    if not label:
        return sums.adds_up(number, fewest=2)
    if _NEVER_A_NAME.search(label) and sums.has_data:
        return True
    # "North total" names its group, while "Total Fitness" is a name of its own.
    rest = _LABEL.sub("", label).strip(" :-()").casefold()
    neighbours = {cleaned(cell).casefold() for row in rows[max(number - 1, 0) : number + 2] for cell in row}
    sure = not rest or rest in neighbours
    if sums.adds_up(number, fewest=1 if sure else 2):
        return True
    return (sure or number == len(rows) - 1) and sums.lacks_text(number)


class _Sums:
    """Running sums of the rows without a label, for each column in which a possible total has a number."""

    def __init__(self, rows: Sequence[Row], labelled: set[int], decimal: str) -> None:
        self._rows = rows
        self._labelled = labelled
        self._decimal = decimal
        self._breaks = sorted(labelled)
        self._places = {number: place for place, number in enumerate(self._breaks)}
        self._counts = [0, *accumulate(number not in labelled for number in range(len(rows)))]
        self._running: dict[int, list[float]] = {}
        self.has_data = self._counts[-1] > 0
        sample = [row for number, row in enumerate(rows[: min(len(rows) - 1, 200)]) if number not in labelled]
        self._text_columns = [
            column
            for column in range(len(rows[0]))
            if sample and all(cleaned(row[column]) and self._value(row[column]) is None for row in sample)
        ]

    def _value(self, cell: str) -> float | None:
        number = either_number(cleaned(cell), self._decimal)
        return number and number.value

    def _sums(self, column: int) -> list[float]:
        if column not in self._running:
            cells = [row[column] for row in self._rows]
            values = {cell: self._value(cell) or 0 for cell in interruptible(set(cells))}
            counted = (0 if number in self._labelled else values[cell] for number, cell in enumerate(cells))
            self._running[column] = [0, *accumulate(counted)]
        return self._running[column]

    def _matches(self, number: int, spans: Sequence[tuple[int, int]], mean: bool) -> bool:
        """Whether a row equals the sum or mean of a span. If it looks like data, half of its numbers have to match."""
        stated = {column: value for column, cell in enumerate(self._rows[number]) if (value := self._value(cell))}
        needed = 1 if self.lacks_text(number) else max(len(stated) / 2, 1)
        for start, end in spans:
            count = self._counts[end] - self._counts[start]
            # Each row may have been rounded to the cent after the total was taken.
            slack = 0.051 if mean else min(0.005 * count + 0.001, 0.05)
            found = {n: (self._sums(n)[end] - self._sums(n)[start]) / (count if mean else 1) for n in stated}
            if sum(abs(found[n] - value) <= slack for n, value in stated.items()) >= needed:
                return True
        return False

    def adds_up(self, number: int, fewest: int) -> bool:
        """Whether a row is the sum of at least `fewest` rows: back to an earlier total, on to the next, or all."""
        place, end = self._places[number], len(self._rows)
        earlier = self._breaks[max(place - _MOST_TOTALS_TRIED, 0) : place]
        later = self._breaks[place + 1 : place + 2]
        spans = [*((start, number) for start in [*reversed(earlier), 0]), *((number, stop) for stop in [*later, end])]
        if mean := any(re.search("average|mean", cell, re.IGNORECASE) for cell in self._rows[number]):
            # A value often equals a mean by chance, so only a mean of all rows, below them, counts.
            spans, fewest = [(0, number)] if self._counts[number] == self._counts[end] else [], 2
        spans = [(start, stop) for start, stop in spans if self._counts[stop] - self._counts[start] >= fewest]
        return self._matches(number, spans, mean)

    def unnamed_total(self) -> int | None:
        """Return the last data row if it looks like an unlabelled total, of all rows or of the last group."""
        data = [number for number in range(len(self._rows)) if number not in self._labelled]
        for column, cell in enumerate(self._rows[data[-1]] if data else ()):
            if not self._value(cell):
                continue
            sums, start, ends = self._sums(column), 0, []
            for place, number in enumerate(data):
                value, above = sums[number + 1] - sums[number], sums[number] - sums[data[start]]
                if place - start > 1 and value and abs(value - above) < 0.006:
                    ends.append(number)
                    start = min(place + 1, len(data) - 1)
            last = data[-1]
            of_all = len(data) > _FEWEST_BY_CHANCE and abs(sums[last + 1] - 2 * sums[last]) < 0.006
            if of_all or (len(ends) > 1 and ends[-1] == last):
                return last
        return None

    def lacks_text(self, number: int) -> bool:
        """Whether a row is empty in a column where the data rows always have text."""
        return any(not cleaned(self._rows[number][column]) for column in self._text_columns)

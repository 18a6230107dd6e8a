"""Finds the rows of a table that sum up other rows, which a program would otherwise count twice."""

import re
from collections.abc import Sequence
from itertools import accumulate

from evomagentic.backends.files.columns import Note, cleaned
from evomagentic.backends.files.numbers import either_number
from evomagentic.backends.files.stopping import interruptible
from evomagentic.core.clipping import one_line, quoted

_WORD = (
    r"(?:grand |sub[- ]?|sous-)?(?:totals?|totale|totaal|totalt)|sum|summa|suma|soma|(?:gesamt|zwischen)?summe"
    r"|(?:ins)?gesamt(?:ergebnis)?|overall|average|mean|итого|всего|[合小総总][計计]"
)
_BARE_LABEL = re.compile(rf"\W*(?:{_WORD}|all)\W*", re.IGNORECASE)
_LABEL = re.compile(rf"^\W*(?:{_WORD})\b|\b(?:{_WORD})\W*$|^all$", re.IGNORECASE)
_NEVER_A_NAME = re.compile(r"\b(?:grand |sub[- ]?|sous-)total|zwischensumme|gesamtsumme|totals?:$", re.IGNORECASE)
_FEWEST_BY_CHANCE = 4
_MOST_TOTALS_TRIED = 200

Row = Sequence[str]


def find_totals(rows: Sequence[Row], decimal: str) -> tuple[set[int], list[Note]]:
    """The positions of the rows of totals, and notes on them and on rows that may be such.

    A label alone is not enough, since Total is also a firm. The row has to add up as well, or to lack the text that
    every other row has.
    """
    if len(rows) < 2:
        return set(), []
    labels = _labels(rows)
    sums = _Sums(rows, set(labels), decimal)
    totals = {number for number, label in labels.items() if _is_total(number, label, rows, sums)}
    notes = []
    if totals:
        shown = ", ".join(_shown(rows[number]) for number in sorted(totals)[:3])
        where = "a row of totals" if totals == {len(rows) - 1} else "rows of subtotals"
        notes.append(Note(where, f"Rows of totals are left out ({len(totals)}): {shown}."))
    if kept := [n for n, label in labels.items() if n not in totals and _BARE_LABEL.fullmatch(label)]:
        text = f"The row {_shown(rows[kept[0]])} is kept, since it does not add up, but it may be a total."
        notes.append(Note("a row that may be a total", text, doubt=True))
    last = len(rows) - 1
    if last not in labels and sums.is_sum_of_all(last):
        only_numbers = all(either_number(cell, decimal) for cell in map(cleaned, rows[last]) if cell)
        if only_numbers and sums.lacks_text(last):
            totals.add(last)
            notes.append(Note("a row of totals", f"The last row is left out, as a total: {_shown(rows[last])}."))
        elif last >= _FEWEST_BY_CHANCE:
            text = f"The last row, {_shown(rows[last])}, is kept, but it equals the sum of the others."
            notes.append(Note("a row that may be a total", text, doubt=True))
    return totals, notes


def _labels(rows: Sequence[Row]) -> dict[int, str]:
    """The rows that have a cell such as "Total" or "North subtotal"."""
    cells = {cell for row in interruptible(rows) for cell in row if len(cell) < 60 and not cell[-1:].isdigit()}
    cells |= {row[0] for row in rows if row[0].lstrip()[:3].lower() in ("tot", "sub", "gra", "sum")}
    found = {cell for cell in interruptible(cells) if _LABEL.search(cleaned(cell))}
    labelled = (number for number, row in enumerate(rows) if not found.isdisjoint(row)) if found else ()
    return {number: next(cleaned(cell) for cell in rows[number] if cell in found) for number in labelled}


def _is_total(number: int, label: str, rows: Sequence[Row], sums: "_Sums") -> bool:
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

    def _matches(self, number: int, spans: Sequence[tuple[int, int]], mean: bool = False) -> bool:
        for column, cell in enumerate(self._rows[number]):
            if not (stated := self._value(cell)):
                continue
            sums = self._sums(column)
            for start, end in spans:
                count = self._counts[end] - self._counts[start]
                found = (sums[end] - sums[start]) / (count if mean else 1)
                # Each row may have been rounded to the cent after the total was taken.
                if abs(found - stated) <= (0.051 if mean else min(0.005 * count + 0.001, 0.05)):
                    return True
        return False

    def adds_up(self, number: int, fewest: int) -> bool:
        """Whether it has the sum of the rows back to an earlier total, or on to a later one, or of all rows."""
        place, end = self._places[number], len(self._rows)
        earlier = self._breaks[max(place - _MOST_TOTALS_TRIED, 0) : place]
        later = self._breaks[place + 1 : place + 2]
        spans = [*((start, number) for start in [0, *earlier]), *((number, stop) for stop in [*later, end])]
        spans = [(start, stop) for start, stop in spans if self._counts[stop] - self._counts[start] >= fewest]
        mean = any(re.search("average|mean", cell, re.IGNORECASE) for cell in self._rows[number])
        return self._matches(number, spans, mean)

    def is_sum_of_all(self, last: int) -> bool:
        return self._counts[last] > 1 and self._matches(last, [(0, last)])

    def lacks_text(self, number: int) -> bool:
        """Whether it is empty in a column where the rows of data always have text."""
        return any(not cleaned(self._rows[number][column]) for column in self._text_columns)


def _shown(row: Row) -> str:
    return quoted(one_line(", ".join(filter(None, map(cleaned, row))), 60))

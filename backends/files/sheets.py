"""Reads Excel workbooks as rows of text."""

import io
import re
import warnings
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from datetime import datetime, time
from functools import lru_cache
from itertools import islice
from typing import Any, Literal

from evomagentic.backends.files.numbers import parse_number
from evomagentic.backends.files.stopping import InterruptibleBytes, interruptible
from evomagentic.core.errors import InputError, missing_extra
from evomagentic.core.text import Encoding

SUFFIXES = (".xlsx", ".xlsm")
_XLSX, _XLS = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_MAX_UNPACKED = 300_000_000
# openpyxl has no error class of its own for damage: it raises whatever its parsers run into.
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, LookupError, OSError, SyntaxError, TypeError, ValueError)

_SHOWN_TEXT = re.compile(r"""[_*].|\[\$([^\]-]*)[^\]]*\]|\[[^\]]*\]|"([^"]*)"|\\(.)|([$\x80-\uffff])""")
"""The parts of a number format that show as text. Padding and colours match too, with no group."""

Filling = Literal["none", "text", "all"]


class Unevaluated(str):
    """A cell without a usable value: a formula that was never calculated, or an error such as #N/A."""


@dataclass(frozen=True)
class Sheet:
    """The cells of one worksheet or CSV file, as text. A worksheet's rows have no trailing empty cells."""

    name: str
    hidden: bool
    rows: list[list[str]]
    cut: bool
    hidden_rows: frozenset[int] = frozenset()
    """The positions of the rows that were hidden by hand or by a filter."""
    units: Mapping[int, Mapping[str, str]] = field(default_factory=dict)
    """By column index, the units in the cells' number formats, each with an example cell."""
    separator: str = ""
    encoding: Encoding | None = None
    """Set for a text file, and None for a workbook."""


def is_workbook(data: bytes) -> bool:
    return data.startswith((_XLSX, _XLS))


def read_sheets(data: bytes, name: str, *, max_rows: int | None = None, fill_merged: Filling = "none") -> list[Sheet]:
    """Read a workbook. `fill_merged` says which merged cells are copied into every row that they span."""
    if data.startswith(_XLS):
        return _read_xls(data, name, max_rows)
    from openpyxl import load_workbook

    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
        if unpacked <= _MAX_UNPACKED:
            with warnings.catch_warnings():
                # These are about styles and extensions that would be lost on saving, and nothing is saved.
                warnings.filterwarnings("ignore", module="openpyxl")
                with (
                    closing(load_workbook(InterruptibleBytes(data), read_only=True, data_only=True)) as values,
                    closing(load_workbook(InterruptibleBytes(data), read_only=True)) as formulas,
                ):
                    return [_sheet(sheet, formulas[sheet.title], max_rows, fill_merged) for sheet in values.worksheets]
    except _DAMAGE as error:
        raise InputError(f"{name} is not a readable xlsx workbook ({error}). Save it again as xlsx or CSV.") from error
    raise InputError(f"{name} unpacks to over {_MAX_UNPACKED // 1_000_000} MB. Split it, or convert it to CSV.")


def _read_xls(data: bytes, name: str, max_rows: int | None) -> list[Sheet]:
    try:
        import xlrd
    except ImportError as error:
        raise missing_extra(name, "documents") from error

    def sheet_of(sheet: Any) -> Sheet:
        rows, units = [], defaultdict[int, dict[str, str]](dict)
        for cells in islice(sheet.get_rows(), max_rows):
            rows.append([str(cell.value) for cell in cells])
            for column, cell in enumerate(cells):
                if cell.ctype == xlrd.XL_CELL_DATE:
                    rows[-1][column] = str(xlrd.xldate_as_datetime(cell.value, book.datemode)).removesuffix(" 00:00:00")
                elif cell.ctype == xlrd.XL_CELL_ERROR:
                    rows[-1][column] = "#N/A"
                elif cell.ctype == xlrd.XL_CELL_NUMBER:
                    style = book.format_map[book.xf_list[cell.xf_index].format_key].format_str
                    rows[-1][column] = _number(cell.value, style, units[column])
        hidden = frozenset(number for number, row in sheet.rowinfo_map.items() if row.hidden)
        return Sheet(sheet.name, bool(sheet.visibility), rows, len(rows) < sheet.nrows, hidden, units)

    try:
        book = xlrd.open_workbook(file_contents=data, logfile=io.StringIO(), formatting_info=True)
        return list(map(sheet_of, book.sheets()))
    except Exception as error:
        raise InputError(f"{name} is not a readable xls workbook ({error}). Save it as xlsx or CSV.") from error


def _sheet(values: Any, formulas: Any, max_rows: int | None, fill_merged: Filling) -> Sheet:
    from openpyxl.utils import range_boundaries

    # Some writers state a wrong size, which would silently cut the sheet short.
    formulas.reset_dimensions()
    values.reset_dimensions()
    units = defaultdict[int, dict[str, str]](dict)
    found = interruptible(_rows(values, formulas, units))
    rows = list(islice(found, max_rows))
    cut = next(found, None) is not None
    # openpyxl gives merged cells and hidden rows only in the mode that makes an object of every cell, which is slow.
    with values._get_source() as source:
        xml = source.read()
    merged = re.findall(rb"""mergeCell\s+ref=["']([A-Z]+\d+:[A-Z]+\d+)""", xml) if fill_merged != "none" else []
    for area in interruptible([] if cut else merged):
        column, top, _, bottom = (bound or 0 for bound in range_boundaries(area.decode()))
        first, *below = rows[top - 1 : bottom] or [[]]
        # An amount that is merged over an order's rows would be added up once for each.
        if fill_merged == "text" and parse_number("".join(first[column - 1 : column]).rstrip("%"), "."):
            continue
        for row in below:
            if any(row) and len(first) >= column:
                row.extend([""] * (column - len(row)))
                row[column - 1] = first[column - 1]
    while rows and not rows[-1]:
        rows.pop()
    hidden = re.findall(rb"""row(?=\s[^<>]*hidden=["'][1t])[^<>]*\sr=["'](\d+)""", xml) if b"hidden=" in xml else []
    return Sheet(values.title, values.sheet_state != "visible", rows, cut, frozenset(int(n) - 1 for n in hidden), units)


def _rows(values: Any, formulas: Any, units: Mapping[int, dict[str, str]]) -> Iterator[list[str]]:
    for cells, sources in zip(values.iter_rows(), formulas.iter_rows(), strict=False):
        row = [_cell(*pair, units, column) for column, pair in enumerate(zip(cells, sources, strict=False))]
        while row and not row[-1]:
            row.pop()
        yield row


def _cell(cell: Any, source: Any, units: Mapping[int, dict[str, str]], column: int) -> str:
    value = cell.value
    if value is None:
        uncalculated = source.data_type == "f" and cell.data_type == "n"
        return Unevaluated(getattr(source.value, "text", source.value)) if uncalculated else ""
    if cell.data_type == "e":
        return Unevaluated(value)
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        return _number(value, cell.number_format or "", units[column])
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    return re.sub(r"_x000D_\n?|\r\n?", "\n", str(value))


@lru_cache(maxsize=256)
def _unit(style: str) -> str:
    """The text that a number format shows beside a positive number, such as a currency sign."""
    return "".join(map("".join, _SHOWN_TEXT.findall(style.partition(";")[0]))).strip(" \xa0()+-")


def _number(value: float, style: str, units: dict[str, str]) -> str:
    """The number as text. The unit that its format shows is added to `units`."""
    if value and (unit := _unit(style)) and unit not in units:
        units[unit] = f"{value:.15g} {unit}"
    # Spreadsheets show 15 digits; what lies beyond is rounding noise.
    if "%" in re.sub(r'"[^"]*"|\\.', "", style):
        return f"{value * 100:.15g}%"
    if isinstance(value, int) or value.is_integer():
        return str(int(value)).zfill(len(style) if set(style) == {"0"} else 0)
    return f"{value:.15g}"

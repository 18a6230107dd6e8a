"""Numbers as tables spell them: with either decimal mark, groups of thousands, currency signs and percent."""

import re
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

OTHER_MARK = {".": ",", ",": "."}

_PLAIN = re.compile(r"-?(?:0|[1-9]\d{0,14})(\.\d+)?", re.ASCII)
_THREE_PLACES = re.compile(r"[.,]\d{3}")
CURRENCY = r"(?:US|[ACR])?\$|[€£¥₹₩₽₺₪₫₴₦₱฿]|zł|Kč|Ft|kr\.?|USD|EUR|GBP|CHF|JPY|CAD|AUD|INR|CNY|SEK|NOK|DKK|PLN|BRL"
CURRENCY += "|CZK|HUF|RON|TRY|MXN|ZAR|NZD|SGD|HKD|KRW|ILS|AED"
_UNIT = re.compile(rf"^(?:{CURRENCY})\s*|\s*(?:{CURRENCY}|%)$")
_ANY_UNIT = re.compile(rf"{CURRENCY}|%")
_SIGNED = re.compile(r"([-+]?) ?(.*?)(-?)", re.DOTALL)
_SIGNS = str.maketrans({"\N{MINUS SIGN}": "-", "\N{EN DASH}": "-", "\N{RIGHT SINGLE QUOTATION MARK}": "'"})
_FORMS = {
    mark: re.compile(
        rf"(?:0|[1-9]\d{{0,14}}|[1-9]\d{{0,2}}(?P<group>[{other} '])(?:\d{{2,3}}(?P=group))*\d{{3}}|(?=[{mark}]\d))"
        rf"(?:[{mark}]\d+)?(?:[eE][-+]?\d\d?)?",
        re.ASCII,
    )
    for mark, other in OTHER_MARK.items()
}


class Number(NamedTuple):
    value: int | float
    unit: str = ""
    """A currency, or `%`."""


def parse_number(cell: str, decimal: str) -> Number | None:
    """Parse a cell with the given decimal mark, or return None. With a leading zero or over 15 digits, it is a code."""
    if (plain := _PLAIN.fullmatch(cell)) and (decimal == "." or not plain[1]):
        return Number(float(cell) if plain[1] else int(cell))
    if len(cell) > 40 or re.search("[²³¹]", cell):
        return None
    text = unicodedata.normalize("NFKC", cell).translate(_SIGNS).strip()
    unit = found[0] if (found := _ANY_UNIT.search(text)) else ""
    # Accountants write zero as a dash, and put a loss in brackets.
    text = "0" if re.fullmatch(r"[$€£]\s*-|-\s*[$€£]", text) else _UNIT.sub("", text)
    bracketed = text.startswith("(") and text.endswith(")")
    signed = _SIGNED.fullmatch(_UNIT.sub("", text[1:-1]) if bracketed else text)
    assert signed is not None
    digits = _UNIT.sub("", signed[2])
    if not digits or not (form := _FORMS[decimal].fullmatch(digits)):
        return None
    bare = digits.replace(form["group"] or "\0", "").replace(decimal, ".")
    value = int(bare) if bare.isdigit() else float(bare)
    negative = bracketed or "-" in (signed[1], signed[3])
    return Number(-value if negative else value, unit)


def either_number(cell: str, decimal: str) -> Number | None:
    """Parse a cell with the given decimal mark, or failing that with the other one."""
    return parse_number(cell, decimal) or parse_number(cell, OTHER_MARK[decimal])


def decimal_marks(cells: Iterable[str]) -> list[str]:
    """Return the decimal marks that unambiguous cells use, the commonest first."""
    votes = {".": 0, ",": 0}
    for cell in cells:
        if "." in cell or "," in cell:
            fits = [mark for mark in votes if parse_number(cell, mark)]
            if len(fits) == 1:
                votes[fits[0]] += 1
    return sorted((mark for mark in votes if votes[mark]), key=lambda mark: -votes[mark])


def reads_both_ways(cell: str) -> bool:
    """Whether a cell is a number with either decimal mark, as 1.250 is."""
    return bool(_THREE_PLACES.search(cell)) and all(parse_number(cell, mark) for mark in OTHER_MARK)

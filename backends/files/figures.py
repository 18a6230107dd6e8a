"""Numbers as tables spell them: with either decimal mark, groups of thousands, currency signs and percent."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass

_UNITS = re.compile(r"^(?:[$€£¥₹]|USD|EUR|GBP|CHF)\s*|\s*(?:[$€£¥₹%]|USD|EUR|GBP|CHF)$")
_SIGNED = re.compile(r"([-+]?)(.*?)(-?)", re.DOTALL)
_FORMS = {
    mark: re.compile(
        rf"(?:0|[1-9]\d*|[1-9]\d{{0,2}}(?P<group>[{other} '])(?:\d{{2,3}}(?P=group))*\d{{3}}|(?=[{mark}]\d))"
        rf"(?:[{mark}]\d+)?(?:[eE][-+]?\d+)?",
        re.ASCII,
    )
    for mark, other in (".,", ",.")
}


@dataclass(frozen=True)
class Figure:
    value: int | float
    group: str
    """What separates its thousands, if anything."""
    plain: bool
    """It has no unit, and no sign but a leading one."""


def figure(cell: str, decimal: str) -> Figure | None:
    """None if it is not a number under that mark. One with a leading zero is a code."""
    text = unicodedata.normalize("NFKC", cell) if not re.search("[²³¹]", cell) else cell
    text = text.replace("\N{MINUS SIGN}", "-").replace("\u2019", "'").strip()
    text = "0" if re.fullmatch(r"[$€£]\s*-|-\s*[$€£]", text) else re.sub(r"^([$€£])\s*\(", r"(\1", text)
    bracketed = text.startswith("(") and text.endswith(")")
    signed = _SIGNED.fullmatch(_UNITS.sub("", text[1:-1] if bracketed else text))
    assert signed is not None
    digits = _UNITS.sub("", signed[2])
    if not (form := _FORMS[decimal].fullmatch(digits)) or not digits or len(digits) > 40:
        return None
    bare = digits.replace(form["group"] or "\0", "").replace(decimal, ".")
    value = int(bare) if bare.isdigit() else float(bare)
    negative = bracketed or "-" in (signed[1], signed[3])
    return Figure(-value if negative else value, form["group"] or "", cell.strip().lstrip("+-") == digits)


def decimal_mark(cells: Iterable[str], usual: str) -> tuple[str, str]:
    """The mark that more numbers need. If none decides it, the usual one, and a number that reads either way."""
    votes, doubt = {".": 0, ",": 0}, ""
    for cell in (cell for cell in cells if "." in cell or "," in cell):
        fits = [mark for mark in votes if figure(cell, mark)]
        if len(fits) == 1:
            votes[fits[0]] += 1
        elif fits:
            doubt = doubt or cell.strip()
    return (usual, doubt) if votes["."] == votes[","] else (max(votes, key=votes.__getitem__), "")

"""Compare an answer with a user's answer key."""

import math
import re
import string
import unicodedata

_NUMBER = re.compile(r"(?<![\w.])[-+]?[$€£]?(?:\d{1,3}(?:,\d{3})+|\d+|(?=\.\d))(?:\.\d+)?(?:[eE][-+]?\d+)?")
_WRAPPING = string.whitespace + "\"'`*.!"


def matches(answer: str, expected: str) -> bool:
    """A key that is a number is compared with the answer's last number; any other, ignoring case and spacing."""
    key = _plain(expected)
    if _NUMBER.fullmatch(key.removesuffix("%").strip()):
        wanted, given = last_number(key), last_number(answer)
        return wanted is not None and given is not None and _same(given, wanted)
    return _plain(answer) == key


def last_number(text: str) -> float | None:
    found = _NUMBER.findall(unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-"))
    return float(re.sub("[$€£,]", "", found[-1])) if found else None


def _same(given: float, wanted: float) -> bool:
    """Allow for floating-point error, and no more."""
    if given.is_integer() and wanted.is_integer():
        return given == wanted
    return math.isclose(given, wanted, rel_tol=1e-12, abs_tol=1e-9)


def _plain(text: str) -> str:
    text = " ".join(unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-").casefold().split())
    return text if _NUMBER.fullmatch(text) else text.strip(_WRAPPING)

"""Compare an answer with a user's answer key."""

import math
import re
import string
import unicodedata
from decimal import Decimal

_NUMBER = re.compile(r"(?<![\w.])[-+]?[$€£]?(?:\d{1,3}(?:,\d{3})+|\d+|(?=\.\d))(?:\.\d+)?(?:[eE][-+]?\d+)?")
_ANSWER = re.compile(r"^\**(?:final )?answer\**:\**", re.IGNORECASE | re.MULTILINE)
_WRAPPING = string.whitespace + "\"'`*.!"


def matches(answer: str, expected: str) -> bool:
    """Whether an answer matches a key.

    A numeric key is compared with the answer's last number. Any other key is compared with the whole answer, and with
    what follows `Answer:` or else its last line, ignoring case and spacing.
    """
    key = _plain(expected)
    if _NUMBER.fullmatch(key.removesuffix("%").strip()):
        wanted, given = _last_number(key), _last_number(answer)
        return wanted is not None and given is not None and _same(given, wanted)
    return key in (_plain(answer), _plain(stated_answer(answer) or answer.strip().rpartition("\n")[2]))


def stated_answer(text: str) -> str | None:
    """What follows the last `Answer:` that starts a line."""
    found = list(_ANSWER.finditer(text))
    return (text[found[-1].end() :].strip() or None) if found else None


def _last_number(text: str) -> str | None:
    found = _NUMBER.findall(unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-"))
    return re.sub("[$€£,]", "", found[-1]) if found else None


def last_number(text: str) -> float | None:
    return None if (digits := _last_number(text)) is None else float(digits)


def _same(given: str, wanted: str) -> bool:
    """Whole numbers have to be equal, however long. Others may differ by floating-point error, and no more."""
    if all(re.fullmatch(r"[-+]?\d+(\.0*)?", number) for number in (given, wanted)):
        return Decimal(given) == Decimal(wanted)
    return math.isclose(float(given), float(wanted), rel_tol=1e-12, abs_tol=1e-9)


def _plain(text: str) -> str:
    text = " ".join(unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-").casefold().split())
    return text if _NUMBER.fullmatch(text) else text.strip(_WRAPPING)

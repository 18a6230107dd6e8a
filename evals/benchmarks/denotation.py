"""WikiTableQuestions' official metric: the same set of strings, numbers and dates."""

import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime

_PLAIN_MARKS = str.maketrans("\u2018\u2019`\u201c\u201d\u2010\u2011\u2012\u2013\u2014\u2212", "'''\"\"------")
_FOOTNOTE = re.compile(r"(?<=.)\[[^\]]*\]$|\[\d+\]$|[\u2022\u2666\u2020\u2021*#+]$|(?<=.) \([^)]*\)$", re.DOTALL)
_NUMBER = r"[$£€]?(-?(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+)?|-?\.\d+)(?:%|st|nd|rd|th)?"
_MONTHS = "january|february|march|april|may|june|july|august|september|october|november|december"
_UNIT = rf"(?: (?!(?:thousand|million|billion|{_MONTHS})$)[a-z]+)?"

Value = str | float


def same_values(given: Sequence[str], keys: Sequence[str], canonical: Sequence[str] | None = None) -> bool:
    """`canonical` has the keys as plain numbers and ISO dates. Without it, they are inferred from the keys."""
    wanted = {_value(_normal(form), _UNIT): _normal(key) for key, form in zip(keys, canonical or keys, strict=True)}
    ours = {_value(_normal(item)): _normal(item) for item in given}
    return len(ours) == len(wanted) and all(value in ours or text in ours.values() for value, text in wanted.items())


def _value(text: str, unit: str = "") -> Value:
    if number := re.fullmatch(_NUMBER + unit, text):
        return round(float(number[1].replace(",", "")), 6)
    if year := re.fullmatch(r"(\d+)-xx-xx", text):
        return float(year[1])
    for layout in ("%B %d, %Y", "%d %B %Y", "%b %d, %Y", "%d %b %Y"):
        with suppress(ValueError):
            return datetime.strptime(text, layout).date().isoformat()
    return text


def _normal(text: str) -> str:
    """Without accents, footnote marks, a closing parenthesis, outer quotes, case and a final full stop."""
    text = "".join(char for char in unicodedata.normalize("NFKD", text) if unicodedata.category(char) != "Mn")
    text, before = text.translate(_PLAIN_MARKS).strip(), None
    while text != before:
        before = text
        text = re.sub(r'^"([^"]*)"$', r"\1", _FOOTNOTE.sub("", text).strip()).strip()
    return " ".join(text.removesuffix(".").lower().split())

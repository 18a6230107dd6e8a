"""Take secrets out of text that is to be kept. Only what has a known shape, or is labelled as a secret, is found."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, TypeVar

from pydantic import BaseModel

Model = TypeVar("Model", bound=BaseModel)

REDACTED = "[redacted]"
_LONGEST_KEPT = 50_000

_SHAPES = re.compile(
    r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY[A-Z ]{0,10}-----.*?(?:-----END [A-Z ]{0,50}-----|\Z)"
    r"|(?<![A-Za-z0-9_-])(?:"
    r"(?:sk-|[spr]k_(?:live|test)_)(?=[\w-]{0,200}[\dA-Z])[\w-]{16,}"  # OpenAI, Anthropic, Stripe
    r"|(?:gh[pousr]|github_pat|hf|npm|lsv2|gsk)_(?=\w{0,200}[\dA-Z])\w{20,}"
    r"|(?:glpat|pypi|xapp|xox[a-z])-[\w-]{16,}"
    r"|(?:AKIA|ASIA)[A-Z\d]{16}"
    r"|AIza[\w-]{30,}"
    r"|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*"  # JSON Web Tokens
    r")"
    r"|(?<=hooks\.slack\.com/services/)[\w/]+",
    re.DOTALL | re.ASCII,
)
_IN_AN_ADDRESS = re.compile(r"(://[^\s/:@]{0,100}:)[^\s/]{1,200}(?=@)")
_IN_A_HEADER = re.compile(r"\b((?:Bearer|(?i:authorization):\s{0,3}\w{1,10}) )(?=[\w.~+/=-]{0,200}[\d=])[\w.~+/=-]{8,}")
_LABELLED = re.compile(
    r"""(?P<label>(?:api|access|private|secret|account|licen[cs]e)[ _-]?key
            |(?P<password>pass(?:word|wd|phrase|code)|\bpwd)|secret|token|credentials?)
        (?P<sign>["']?[ \t]{0,3}[:=][ \t]{0,3}|[ ](?:is:?[ ])?)
        (?P<value>"[^"\n]{1,200}"|'[^'\n]{1,200}'|[^\s"',;]{1,400})""",
    re.IGNORECASE | re.VERBOSE,
)
_LABELS = re.compile("key|pass|pwd|secret|token|credential")
"""Finding none of these in lower case is many times quicker than `_LABELLED` is."""
_CARD = re.compile(r"(?<![\d.-])[3-6]\d{3}([ -])(?:\d{4}\1\d{4}\1\d{4}|\d{6}\1\d{5})(?![\d-])")


def redact(text: str) -> str:
    text = _SHAPES.sub(REDACTED, text)
    for pattern in (_IN_AN_ADDRESS, _IN_A_HEADER):
        text = pattern.sub(rf"\1{REDACTED}", text)
    text = _CARD.sub(lambda match: REDACTED if _luhn(match[0]) else match[0], text)
    for start, end in reversed(list(_labelled(text))):
        text = f"{text[:start]}{REDACTED}{text[end:]}"
    return text


def _labelled(text: str) -> Iterator[tuple[int, int]]:
    """In `secret token: ...` the first label's value is the second label, so a harmless value is searched too."""
    if not _LABELS.search(text.casefold()):
        return
    position = 0
    while match := _LABELLED.search(text, position):
        if span := _secret_in(match):
            yield span
        position = span[1] if span else match.start("value")


def _secret_in(match: re.Match[str]) -> tuple[int, int] | None:
    """`token = words[0]` and `the password is wrong` hold none."""
    written = match["value"]
    quote = written[0] if written[0] in "\"'" else ""
    value = written[1:-1] if quote else written.rstrip(".!?)")
    assigned = any(sign in match["sign"] for sign in ":=")
    code = not quote and re.match(r"[A-Za-z_][\w.]*[(\[]|[A-Za-z_]+(\.[A-Za-z_]+)+$|\[", value)
    mixed = re.search(r"[\d@#$%^&*+/]|[a-z][A-Z]|-\w+-", value)
    if match["password"]:
        secret = len(value) >= 4 and bool(assigned or quote or mixed)
    else:
        secret = len(value) >= 8 and bool(mixed or (assigned and len(value) >= 16)) and " " not in value
    start = match.start("value") + len(quote)
    return (start, start + len(value)) if secret and not code else None


def _luhn(number: str) -> bool:
    digits = [int(digit) for digit in reversed(number) if digit.isdigit()]
    return sum(sum(divmod(digit * (1 + place % 2), 10)) for place, digit in enumerate(digits)) % 10 == 0


def redacted(value: Model) -> Model:
    """A copy with every string redacted. A secret that was recognised in one place goes from all the others too."""
    data = value.model_dump()
    known = {secret for text in _strings(data) for secret in _redacted_text(text)[1]}
    pattern = re.compile("|".join(map(re.escape, sorted(known, key=len, reverse=True))) or r"\A(?!)")
    return type(value).model_validate(_mapped(data, pattern))


def _redacted_text(text: str) -> tuple[str, list[str]]:
    """With its labelled secrets. A system prompt and tools' schemas are in every trace, so the latest are kept."""
    return _kept(text) if len(text) <= _LONGEST_KEPT else _kept.__wrapped__(text)


@lru_cache(maxsize=512)
def _kept(text: str) -> tuple[str, list[str]]:
    return redact(text), _secrets(text)


def _secrets(text: str) -> list[str]:
    """Labelled values, which a program or a reply may repeat without the label."""
    labelled = [text[start:end] for start, end in _labelled(text)]
    within = [m[0][len(m[1]) :] for pattern in (_IN_AN_ADDRESS, _IN_A_HEADER) for m in pattern.finditer(text)]
    # A plain word or a short number would take innocent text with it.
    return [value for value in labelled + within if len(value) >= 6 and not (value.isalpha() and len(value) < 12)]


def _strings(data: Any) -> list[str]:
    if isinstance(data, dict | list | tuple):
        return [text for item in (data.values() if isinstance(data, dict) else data) for text in _strings(item)]
    return [data] if isinstance(data, str) else []


def _mapped(data: Any, known: re.Pattern[str]) -> Any:
    if isinstance(data, dict):
        return {key: _mapped(item, known) for key, item in data.items()}
    if isinstance(data, list | tuple):
        return [_mapped(item, known) for item in data]
    return known.sub(REDACTED, _redacted_text(data)[0]) if isinstance(data, str) else data

"""Take secrets out of text that is to be kept. Only what has a known shape, or is labelled as a secret, is found."""

import re
from collections.abc import Collection, Iterator
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

from pydantic import BaseModel

Model = TypeVar("Model", bound=BaseModel)

REDACTED = "[redacted]"
_MOST_REMEMBERED = 50_000
_harmless: set[tuple[int, int]] = set()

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
_PASSWORD = "kennwort|contraseña|senha|wachtwoord|hasło|пароль|密码|密碼|パスワード|비밀번호"
_LABELLED = re.compile(
    r"""(?P<label>(?:api|access|private|secret|account|licen[cs]e)[ _-]?key
            |(?P<password>pass(?:wor[dt]|wd|phrase|code)|\bpwd|mot[ ]de[ ]passe|PASSWORD)|secret|token|credentials?)
        (?P<sign>["']?[ \t]{0,3}[:=\uff1a][ \t]{0,3}|[ ](?:(?:ist?|est?|é|lautet):?[ ])?|[是为は는][ ]?)
        (?P<value>"[^"\n]{1,200}"|'[^'\n]{1,200}'|[^\s"',;\u3001\u3002\uff0c]{1,400})""".replace("PASSWORD", _PASSWORD),
    re.IGNORECASE | re.VERBOSE,
)
_LABELS = re.compile(f"key|pass|pwd|secret|token|credential|{_PASSWORD}")
"""A fast pre-check on lower-cased text. Without one of these words, the much slower `_LABELLED` cannot match."""
_CARD = re.compile(
    r"""(?<![\d.A-Za-z_-])(?=[3-6]|2[2-7])  # The card networks' first digits
        \d{4}([ \xa0.-]?)(?:\d{4}\1\d{4}\1\d{4}|(?<=3\d{3})\d{10,11}|(?<=3\d{3}\D)\d{6}\1\d{4,5})
        (?![\dA-Za-z_]|[.-]\d)""",
    re.VERBOSE,
)


def redact(text: str) -> str:
    text = _SHAPES.sub(REDACTED, text)
    for pattern in (_IN_AN_ADDRESS, _IN_A_HEADER):
        text = pattern.sub(rf"\1{REDACTED}", text)
    text = _CARD.sub(_without_card, text)
    for start, end in reversed(list(_labelled(text))):
        text = f"{text[:start]}{REDACTED}{text[end:]}"
    return text


def _without_card(match: re.Match[str]) -> str:
    """Redact a number that passes the Luhn check. In JSON it becomes a string, so that the JSON stays valid."""
    if not _luhn(match[0]):
        return match[0]
    return f'"{REDACTED}"' if match.string.endswith(('":', '": '), 0, match.start()) else REDACTED


def _labelled(text: str) -> Iterator[tuple[int, int]]:
    """Yield the span of each labelled secret. The search resumes inside a harmless value, as in `secret token: x`."""
    if not _LABELS.search(text.casefold()):
        return
    position = 0
    while match := _LABELLED.search(text, position):
        if span := _secret_in(match):
            yield span
        position = span[1] if span else match.start("value")


def _secret_in(match: re.Match[str]) -> tuple[int, int] | None:
    """The span of a label's value if it looks like a secret. `token = words[0]` and `the password is wrong` do not."""
    written = match["value"]
    quote = written[0] if written[0] in "\"'" else ""
    value = written[1:-1] if quote else written.rstrip(".!?)")
    assigned = any(sign in match["sign"] for sign in ":=\uff1a")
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


def redacted(value: Model, secrets: Collection[str] = ()) -> Model:
    """A copy with every string redacted. A secret that was recognised in one place goes from all the others too.

    `secrets` are those that were recognised elsewhere, such as in an earlier turn of the conversation.
    """
    if not (has_secret(data := value.model_dump()) or secrets):
        return value
    known = sorted({*secrets, *secrets_in(data)}, key=len, reverse=True)
    return type(value).model_validate(_mapped(data, re.compile("|".join(map(re.escape, known)) or r"\A(?!)")))


def secrets_in(data: Any) -> set[str]:
    """The labelled secrets in nested lists and dicts, which other text may repeat without the label."""
    return {secret for text in _strings(data) if (found := _redacted_text(text)) for secret in found.secrets}


class _Redacted(NamedTuple):
    text: str
    secrets: list[str]


def has_secret(data: Any) -> bool:
    """Whether anything in nested lists and dicts would be redacted."""
    return any(map(_redacted_text, _strings(data)))


def _redacted_text(text: str) -> _Redacted | None:
    """Redact a text, or return None if it holds no secret. Clean texts are cached."""
    if (mark := _mark(text)) in _harmless:
        return None
    if (kept := redact(text)) != text:
        return _Redacted(kept, _secrets(text))
    _harmless.add(mark)
    return None


def _mark(text: str) -> tuple[int, int]:
    if len(_harmless) >= _MOST_REMEMBERED:
        _harmless.clear()
    return len(text), hash(text)


def _secrets(text: str) -> list[str]:
    """The labelled secrets in a text, which a program or a reply may repeat elsewhere without the label."""
    labelled = [text[start:end] for start, end in _labelled(text)]
    within = [m[0][len(m[1]) :] for pattern in (_IN_AN_ADDRESS, _IN_A_HEADER) for m in pattern.finditer(text)]
    # A plain word or a short number would take innocent text with it.
    return [value for value in labelled + within if len(value) >= 6 and not (value.isalpha() and len(value) < 12)]


def _strings(data: Any) -> Iterator[str]:
    if isinstance(data, dict):
        for key, item in data.items():
            yield from _strings(item)
            if written := _as_written(key, item):
                yield written
    elif isinstance(data, list | tuple):
        for item in data:
            yield from _strings(item)
    elif isinstance(data, str):
        yield data


def _as_written(key: Any, value: Any) -> str | None:
    """Spell a field as text for `redact` if it may be a secret: a key such as `password`, or a card-length number."""
    if isinstance(value, int) and value >= 10**13:
        return str(value)
    return f'{key}="{value}"' if isinstance(value, str) and _is_label(key) else None


@lru_cache(maxsize=1024)
def _is_label(key: Any) -> bool:
    return any(_labelled(f'{key}="Ab3dAb3d"'))


def _mapped(data: Any, known: re.Pattern[str], key: Any = "") -> Any:
    if isinstance(data, dict):
        return {key: _mapped(item, known, key) for key, item in data.items()}
    if isinstance(data, list | tuple):
        return [_mapped(item, known) for item in data]
    if (written := _as_written(key, data)) and _redacted_text(written):
        return REDACTED
    if not isinstance(data, str):
        return data
    return known.sub(REDACTED, found.text if (found := _redacted_text(data)) else data)

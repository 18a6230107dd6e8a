"""Read a tool's result as data: a record, a list of rows, or plain text."""

import ast
import json
import re
from collections.abc import Iterator
from datetime import datetime
from typing import Any

Path = tuple[str | int, ...]
"""The keys and positions that lead to a value within nested data. A plain value's own path is empty."""

_LONGEST_LITERAL = 200_000
_PAIR = re.compile(r"([A-Za-z][\w ]{0,30}?) ?(?:=|: ) ?(.*)")
_FAILURE = re.compile(
    r"^\W*(?:error|failed|sorry|unknown|missing|unable|cannot|can't|could not|couldn't|no such)\b"
    r"|\b(?:not (?:found|valid|provided|allowed|permitted|authori[sz]ed|a valid)|invalid|must be|does not exist"
    r"|is required|denied|failed)\b",
    re.IGNORECASE,
)
_NOTHING = re.compile(r"^\W*(?:no|none|nothing|0|zero|there (?:are|is|were) no)\b|\bnot found\b|^\W*$", re.IGNORECASE)
_IDENTIFIER = re.compile(r"(?:^|[_\W])(?:id|ids|uuid|key|ref|reference|number|no|code|sku|zip|phone)$", re.IGNORECASE)


def parse_result(text: str) -> Any:
    """JSON, a Python literal or `name: value` pairs become data. Anything else stays text."""
    text = text.strip()
    if text[:1] in ("[", "{") or text in ("null", "true", "false"):
        try:
            return json.loads(text)
        except (ValueError, RecursionError):
            try:
                return json.loads(json.dumps(ast.literal_eval(text[:_LONGEST_LITERAL])))
            except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return text
    pairs = [_PAIR.fullmatch(part.strip()) for part in re.split(r"\n|[,;] | \| ", text[:_LONGEST_LITERAL])]
    record = {pair[1]: pair[2] for pair in pairs if pair}
    return record if len(record) == len(pairs) > 1 else text


def reports_failure(result: Any) -> bool:
    """Many tools return their errors as ordinary results."""
    if isinstance(result, dict):
        refused = any(result.get(key) is False for key in ("ok", "success"))
        return bool(refused or result.get("error") or result.get("errors") or result.get("status") == "error")
    return isinstance(result, str) and len(result) < 400 and bool(_FAILURE.search(result))


def rows_of(result: Any) -> list[Any] | None:
    """The rows of a list, of a record round one list, or of a text that says there are none. Else None."""
    if isinstance(result, list):
        return result
    if isinstance(result, dict):
        lists = [value for value in result.values() if isinstance(value, list)]
        return lists[0] if len(lists) == 1 else None if result else []
    return [] if result is None or (isinstance(result, str) and _NOTHING.search(result)) else None


def leaves(value: Any, path: Path = (), into_lists: bool = False) -> Iterator[tuple[Path, Any]]:
    """Every plain value within nested data, with its path."""
    if isinstance(value, dict) and (value or not into_lists):
        for key, item in value.items():
            yield from leaves(item, (*path, key), into_lists)
    elif isinstance(value, list) and value and into_lists:
        for position, item in enumerate(value):
            yield from leaves(item, (*path, position), into_lists)
    elif into_lists or not isinstance(value, list):
        yield path, value


def at(value: Any, path: Path) -> Any:
    for key in path:
        value = value[key]
    return value


def name_of(path: Path) -> str:
    return next((key for key in reversed(path) if isinstance(key, str)), "")


def is_identifier(path: Path) -> bool:
    """Whether the field names a thing, so that its size means nothing."""
    return bool(_IDENTIFIER.search(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name_of(path))))


def as_number(value: Any) -> float | None:
    if isinstance(value, int | float) and not isinstance(value, bool):
        return float(value) if abs(value) < 1e300 else None
    if isinstance(value, str) and re.fullmatch(r"[$€£]?-?(?:0|[1-9]\d{0,30})(?:\.\d+)?", value):
        return float(value.lstrip("$€£"))
    return None


def as_moment(value: Any) -> datetime | None:
    """An ISO date or time. One with a zone keeps it."""
    if not isinstance(value, str) or not re.match(r"\d{4}-\d\d-\d\d", value):
        return None
    try:
        return datetime.fromisoformat(value)
    except ValueError:
        return None


def is_past(value: Any, now: datetime) -> bool:
    """A date with no time is past once its day is over. Raises ValueError if it is no date."""
    if (moment := as_moment(value)) is None:
        raise ValueError(f"{value!r} is not a date")
    if len(value) == len("yyyy-mm-dd"):
        return moment.date() < now.date()
    return moment < now if moment.tzinfo and now.tzinfo else moment.replace(tzinfo=None) < now.replace(tzinfo=None)


def same(one: Any, other: Any, any_case: bool = False) -> bool:
    """Whether two arguments are the same to a tool, which reads `"30"` and `30` alike."""
    if isinstance(one, str) and isinstance(other, str):
        return one.casefold() == other.casefold() if any_case else one == other
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(same(one[key], other[key], any_case) for key in one)
    if isinstance(one, list | tuple) and isinstance(other, list | tuple):
        return len(one) == len(other) and all(same(a, b, any_case) for a, b in zip(one, other, strict=True))
    if isinstance(one, bool) or isinstance(other, bool):
        return one is other
    if isinstance(one, str) or isinstance(other, str):
        return str(one) == str(other) or (as_number(one) is not None and as_number(one) == as_number(other) < 1e15)  # type: ignore[operator]
    return bool(one == other)

"""Read a tool's result as data: a record, a list of rows, or plain text."""

import ast
import json
import re
from collections.abc import Iterator
from datetime import datetime
from typing import Any

Path = tuple[str | int, ...]
"""The keys and positions that lead to a value within nested data. Empty for the data itself."""

_LONGEST_LITERAL = 200_000
_PAIR = re.compile(r"([^\W\d][\w ]{0,30}?) ?(?:=|: |\uff1a) ?(.*)")


def parse_result(text: str) -> Any:
    """JSON, a Python literal or `name: value` pairs become data. Anything else stays text."""
    text = text.strip()
    if text[:1] in ("[", "{") or text in ("null", "true", "false"):
        try:
            return json.loads(text, parse_constant=str)
        except (ValueError, RecursionError):
            try:
                return json.loads(json.dumps(ast.literal_eval(text[:_LONGEST_LITERAL])))
            except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return text
    parts = re.split(r"\n|[,;] | \| |[\uff0c\uff1b]", text) if len(text) <= _LONGEST_LITERAL else []
    record = {pair[1]: pair[2] for part in parts if (pair := _PAIR.fullmatch(part.strip()))}
    return record if len(record) == len(parts) > 1 else text


def rows_of(result: Any) -> list[Any] | None:
    """The rows of a list, or of a record that holds exactly one list. None for any other result."""
    if isinstance(result, dict):
        lists = [value for value in result.values() if isinstance(value, list)]
        return lists[0] if len(lists) == 1 else None
    return result if isinstance(result, list) else None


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


def name_of(path: Path) -> str:
    return next((key for key in reversed(path) if isinstance(key, str)), "")


def as_number(value: Any) -> float | None:
    """Read a number, or a text such as "44.50" or "$7". None for anything else, including "007"."""
    if isinstance(value, int | float) and not isinstance(value, bool):
        return float(value) if abs(value) < 1e300 else None
    if isinstance(value, str) and re.fullmatch(r"[$€£¥]?-?(?:0|[1-9][0-9]{0,30})(?:\.[0-9]+)?", value):
        return float(value.lstrip("$€£¥"))
    return None


def as_moment(value: Any) -> datetime | None:
    """Parse an ISO date or time, keeping any time zone. None for anything else."""
    if not isinstance(value, str) or not re.match(r"\d{4}-\d\d-\d\d", value):
        return None
    try:
        return datetime.fromisoformat(value)
    except ValueError:
        return None


def same(one: Any, other: Any, any_case: bool = False) -> bool:
    """Whether two arguments are the same to a tool, which reads `"30"` and `30` alike."""
    if isinstance(one, str) and isinstance(other, str):
        return one.casefold() == other.casefold() if any_case else one == other
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(same(one[key], other[key], any_case) for key in one)
    if isinstance(one, list | tuple) and isinstance(other, list | tuple):
        return len(one) == len(other) and all(same(a, b, any_case) for a, b in zip(one, other, strict=True))
    if isinstance(one, bool) or isinstance(other, bool) or one is None or other is None:
        return one is other
    if isinstance(one, str) or isinstance(other, str):
        number = as_number(one)
        return str(one) == str(other) or (number is not None and number == as_number(other) and number < 1e15)
    return bool(one == other)

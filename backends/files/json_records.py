"""Reads JSON Lines or a JSON array one record at a time, so that a broken record loses no other."""

import json
import re
from collections.abc import Iterator

from evomagentic.core.errors import InputError

_COMMENT = r"(?:#|//)[^\n]*|/\*.*?\*/"
_BETWEEN = re.compile(rf"(?:[\s,\ufeff\x1a\x1e]|{_COMMENT})*+", re.DOTALL)
_STRING = r'"(?:[^"\\\n]++|\\.)*+"?'
_STRING_OR_SLACK = re.compile(rf"({_STRING})|,(?=\s*[}}\]])|(?<!\S)//[^\n]*")
_STRING_OR_BRACE = re.compile(rf"{_STRING}|[{{}}]")


class JsonObject(tuple[tuple[str, object], ...]):
    """A JSON object as its pairs, since a dict would hide a repeated key."""


# Numbers stay as they were written, apart from the ".0" that exporters add to whole ones. NaN is how pandas says empty.
_DECODER = json.JSONDecoder(
    object_pairs_hook=JsonObject,
    parse_int=str,
    parse_float=lambda number: number.removesuffix(".0"),
    parse_constant=lambda name: None if name == "NaN" else name,
)


def json_records(text: str) -> Iterator[tuple[int, object]]:
    """Yield each record's line number, with its value or with an InputError that says why it is not valid."""
    # Trailing commas and line comments come from editing by hand, and neither changes the meaning.
    text = _STRING_OR_SLACK.sub(lambda match: match[1] or "", text)
    at, counted, line, in_array, first = 0, 0, 1, False, True
    while (at := _skip(text, at)) < len(text):
        line, counted = line + text.count("\n", counted, at), at
        if text[at] == ("]" if in_array else "[") and (in_array or first or text.startswith("{", _skip(text, at + 1))):
            at, in_array, first = at + 1, not in_array, False
            continue
        first = False
        try:
            value, at = _DECODER.raw_decode(text, at)
        except (json.JSONDecodeError, RecursionError) as error:
            cause = error.msg.removesuffix(" at") if isinstance(error, json.JSONDecodeError) else "Nested too deeply"
            value = InputError(f"This is not valid JSON ({cause}). Check its quotes, commas and brackets.")
            at = _next_record(text, at, in_array)
            in_array = in_array and at < len(text)
        yield line, value
    if in_array:
        yield line + text.count("\n", counted), InputError("The array is never closed. Check that the file is whole.")


def _skip(text: str, at: int) -> int:
    match = _BETWEEN.match(text, at)
    return match.end() if match else at


def _next_record(text: str, at: int, in_array: bool) -> int:
    # A record that spreads over lines is indented further than its first one, or goes on with a key or a bracket.
    indent = at - text.rfind("\n", 0, at) - 1
    next_line = re.compile(rf'\n[ \t]{{0,{indent}}}(?=[^\s"}}\]])').search(text, at)
    end = next_line.end() if next_line else len(text)
    depth = 0
    # In an array the next record may be on the same line.
    for token in _STRING_OR_BRACE.finditer(text, at, end) if in_array else ():
        depth += {"{": 1, "}": -1}.get(token[0], 0)
        if token[0] == "}" and depth == 0:
            return token.end()
    return end

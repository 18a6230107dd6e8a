"""Shorten text for a model or a person."""

import json
from collections.abc import Sequence


def clip(text: str, limit: int, rest: str = "") -> str:
    """Keep the head and the tail of a long text. `rest` names the file that has all of it."""
    if len(text) <= limit:
        return text
    head, tail = text[: limit // 2], text[len(text) - limit // 2 :]
    where = f"; all of it is in {rest}" if rest else ""
    return f"{head}\n[{len(text) - len(head) - len(tail):,} characters left out{where}]\n{tail}"


def one_line(text: str, limit: int) -> str:
    line = " ".join(text.split())
    return line if len(line) <= limit else line[: limit - 3] + "..."


def first_few(names: Sequence[str], most: int = 5) -> str:
    """Join names for a message, as in `a, b and 3 more`."""
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def count(number: int, noun: str) -> str:
    """A number with its noun, as in `1 call` or `1,200 calls`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def storable(text: str) -> str:
    """Replace what UTF-8 and databases cannot hold: lone surrogates and NUL."""
    return text.encode("utf-8", "replace").decode().replace("\0", "\N{REPLACEMENT CHARACTER}")

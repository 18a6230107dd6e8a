"""Cuts a text into pages that fit a prompt."""

from evomagentic.core.errors import InputError

PAGE_CHARACTERS = 6_000


def split_lines(text: str) -> list[str]:
    """Split a text into lines with their endings. A line longer than a page is split, so that all of it can be read."""
    *ended, last = text.split("\n")
    lines = [line + "\n" for line in ended] + [last]
    return [line[at : at + PAGE_CHARACTERS] for line in lines for at in range(0, len(line), PAGE_CHARACTERS)]


def page(text: str, start: int, count: int) -> str:
    """Return up to `count` lines from line `start`, with a hint on how to read on."""
    lines = split_lines(text)
    if start > len(lines):
        raise InputError(f"start={start} is past the last line. Use a start from 1 to {len(lines)}.")
    shown: list[str] = []
    room = PAGE_CHARACTERS
    for line in lines[start - 1 : start - 1 + count]:
        if (room := room - len(line)) < 0:
            break
        shown.append(line)
    body, end = "".join(shown), start - 1 + len(shown)
    if end == len(lines):
        return body
    return body.removesuffix("\n") + f"\n[Lines {start}-{end} of {len(lines)}. For more, read with start={end + 1}.]"

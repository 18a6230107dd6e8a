"""Looks for text in files, within bounds of time and output."""

import re
import time
from collections.abc import Callable, Iterator

from evomagentic.backends.files import contents, tree
from evomagentic.backends.files.pages import PAGE_CHARACTERS
from evomagentic.backends.files.paths import Place
from evomagentic.core.concurrency import raise_if_stopped
from evomagentic.core.errors import InputError

MAX_MATCHES = 40
MAX_SECONDS = 20.0
MAX_CONVERTING = 300.0
LINE_SECONDS = 1.0
_EXCERPT = 140
_MAX_REPEATS = 100_000

Finder = Callable[[str], int]
"""Gives the offset of the first match in a line, or -1."""


def search(pattern: str, top: Place, reader: contents.Reader) -> str:
    """The lines that hold the pattern, as plain text or as a regular expression."""
    find = _finder(pattern)
    entries, notes = tree.survey(top)
    matches: list[str] = []
    partial: list[str] = []
    begun, converting = time.monotonic(), 0.0
    try:
        for entry in filter(lambda entry: entry.is_file, entries):
            started = time.monotonic()
            try:
                found = reader.load(entry.place, listen=entry.place == top)
            except (InputError, PermissionError):
                if entry.place == top:
                    raise
                partial.append(str(entry.place))
                continue
            # Converting one long document is not searching, but a folder of them has to end somewhere.
            converting += time.monotonic() - started
            deadline = begun + MAX_SECONDS + min(converting, MAX_CONVERTING if entry.place != top else converting)
            if found.cut:
                partial.append(str(entry.place))
            for number, excerpt in _matches(found.text, find, deadline):
                if len(matches) == MAX_MATCHES:
                    return "\n".join([*matches, f"[Cut at {MAX_MATCHES} matches. Narrow the pattern or the path.]"])
                matches.append(f"{entry.place}:{number}: {excerpt}")
    except TimeoutError:
        advice = "Use a simpler pattern or a narrower path."
        if not matches:
            raise InputError(f"The search took too long. {advice}") from None
        notes.append(f"[Stopped early: the search took too long. {advice}]")
    if partial:
        more = f" and {len(partial) - 3} more" if len(partial) > 3 else ""
        notes.append(f"[Too large or unreadable, so not searched in full: {', '.join(partial[:3])}{more}.]")
    return "\n".join([*(matches or [f"No matches in {top}."]), *notes])


def _finder(pattern: str) -> Finder:
    # Unlike re, regex can give up on a match that backtracks without end.
    import regex

    # As in most editors, a capital letter makes case matter.
    flags = 0 if any(map(str.isupper, re.sub(r"\\.", "", pattern))) else regex.IGNORECASE
    literal = regex.escape(pattern)
    sources = [literal] if literal == pattern or _unrolls_too_far(pattern) else [literal, pattern]
    try:
        expressions = [regex.compile(source, flags) for source in sources]
    except (regex.error, ValueError, KeyError, OverflowError, RecursionError):
        expressions = [regex.compile(literal, flags)]

    def find(line: str) -> int:
        for expression in expressions:
            if match := expression.search(line, timeout=LINE_SECONDS):
                return match.start()
        return -1

    return find


def _unrolls_too_far(pattern: str) -> bool:
    # Compiling has no timeout, and it copies out counted repeats: (a{9999}){9999} would fill the memory.
    copies = 1
    for count in re.findall(r"\{\s*0*([0-9]{1,9})", pattern):
        copies *= max(int(count), 1)
    return copies > _MAX_REPEATS


def _matches(text: str, find: Finder, deadline: float) -> Iterator[tuple[int, str]]:
    number = 1
    for line in text.removesuffix("\n").split("\n"):
        raise_if_stopped()
        if time.monotonic() > deadline:
            raise TimeoutError
        if text and (at := find(line)) >= 0:
            start = max(0, min(at - _EXCERPT // 3, len(line) - _EXCERPT))
            end = start + _EXCERPT
            excerpt = f"{'…' if start else ''}{line[start:end].strip()}{'…' if end < len(line) else ''}"
            yield number + at // PAGE_CHARACTERS, excerpt
        # Numbered as pages are, so that a number can be handed to `read`.
        number += 1 + len(line) // PAGE_CHARACTERS

"""Turns bytes into text, whichever encoding and line ending they were saved with."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import NamedTuple

stated_encoding: ContextVar[str | None] = ContextVar("stated_encoding", default=None)
"""The `encoding` setting. It applies to every file that is not in Unicode."""

_CONTROLS = bytes([*range(9), *range(14, 32)])
# Terminal colours and the end-of-file mark of DOS, which chardet takes for signs of binary data.
_CONTROLS_IN_TEXT = bytes.maketrans(b"\x1b\x1a", b"  ")
_WORD_ENDS = bytes.maketrans(b',;"', b"   ")
_COMMON = re.compile(r"cp(125\d|874|932|949)|gb|big5|euc|shift")
_GARBLED = (
    r"[\x80-\x9f\ufffd]|\p{L}[[\p{S}\p{No}¶§‡†„\u201a‰]--\p{ASCII}]+\p{L}|[[\p{Sc}\p{Sk}]--\p{ASCII}]\p{L}"
    r"|\p{Ll}[\p{Lu}--A-Z]|\p{Lu}[\p{Lu}--A-Z]\p{Ll}|\p{Latin}[\p{L}--\p{Latin}]|\d[\p{L}--\p{ASCII}--\p{Lo}]$"
    r"|^[\p{L}--\p{ASCII}]\d|^[\p{L}--\p{Latin}--\p{Han}--\p{Hangul}]$"
)
"""A symbol or a capital inside a word, two scripts in one word, or a letter in the place of a sign."""
_CLOSE, _MOST_WORDS = 0.8, 200
_FEWEST_BYTES = 25
"""With fewer bytes outside ASCII than this, any encoding but the Western one is only a guess."""


class Encoding(NamedTuple):
    """The codec that reads some bytes, and a sentence for the user if another reads them about as well."""

    name: str
    doubt: str = ""


@contextmanager
def reading_as(encoding: str | None) -> Iterator[None]:
    """Within this block, text that is not in Unicode is read in this encoding. None leaves it to detection."""
    token = stated_encoding.set(encoding)
    try:
        yield
    finally:
        stated_encoding.reset(token)


def detect(data: bytes) -> Encoding | None:
    """The encoding of some bytes, or None if they are not text."""
    # chardet would say the same of plain UTF-8, after a tenth of a second of loading its models.
    if len(data.translate(None, _CONTROLS)) == len(data) and not data.startswith(b"%PDF"):
        with suppress(UnicodeDecodeError):
            return Encoding("utf-8-sig" if data.decode().startswith("\ufeff") else "utf-8")
    import chardet

    sample = data.translate(_CONTROLS_IN_TEXT)
    found = chardet.detect_all(sample, ignore_threshold=True, max_bytes=len(data) + 1, compat_names=False)
    if (first := found[0]["encoding"]) is None or first.startswith(("utf", "ascii", "iso2022", "hz")):
        return None if first is None else Encoding("utf-8" if first == "ascii" else first)
    if stated := stated_encoding.get():
        return Encoding(stated)
    words = [word for word in dict.fromkeys(data.translate(_WORD_ENDS).split()) if not word.isascii()][:_MOST_WORDS]
    readings = {name: [word.decode(name, "replace") for word in words] for one in found if (name := one["encoding"])}
    scores = {name: one["confidence"] * _weight(name, readings[name]) for one in found if (name := one["encoding"])}
    best, *rivals = sorted(scores, key=scores.__getitem__, reverse=True)
    is_a_guess = best != "cp1252" and len(data) - len(data.decode("ascii", "ignore")) < _FEWEST_BYTES
    least = 0 if is_a_guess else _CLOSE * scores[best]
    for rival in (name for name in rivals if scores[name] >= least):
        for ours, theirs in zip(readings[best], readings[rival], strict=True):
            if ours != theirs:
                both = f'"{ours[:40]}" in {best}, and "{theirs[:40]}" in {rival}'
                return Encoding(best, f"Its encoding is not clear: it reads {both}. Name it with --encoding.")
    return Encoding(best)


def _weight(name: str, words: list[str]) -> float:
    """Favour common code pages that give real words, since chardet's own order misreads many small Western tables.

    The Western one is favoured most, unless it gives Icelandic letters, whose bytes are Turkish letters too.
    """
    import regex

    is_western = name == "cp1252" and not any(letter in word.lower() for word in words for letter in "ðþ")
    garbled = sum(regex.search(_GARBLED, word, regex.V1) is not None for word in words) / max(len(words), 1)
    return float(0.01**garbled * (1.4 if is_western else 1 if _COMMON.match(name) else 0.5))


def encoding_of(data: bytes) -> str | None:
    """The name of the likeliest codec for some bytes, or None if they are not text."""
    return found.name if (found := detect(data)) else None


def text_of(data: bytes, encoding: str | None = None) -> str | None:
    """The text in some bytes, with `\\n` line endings, or None if they are not text."""
    encoding = encoding or encoding_of(data)
    return None if encoding is None else normalise_newlines(data.decode(encoding, "replace"))


def normalise_newlines(text: str) -> str:
    """The text with Windows and old Macintosh line endings as `\\n`."""
    return text.replace("\r\n", "\n").replace("\r", "\n")

"""Text as people save it: in any common encoding, with any line ending."""

import codecs
import re
from collections import Counter
from dataclasses import dataclass

from evomagentic.core.errors import InputError

_SAMPLE = 65_536
_FENCED = re.compile(r"(\s*+)```\w*+ *+(\n.*\n)```\s*+", re.DOTALL)
# UTF-32 comes first because its little-endian mark begins with that of UTF-16.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_SIGNATURES = {
    b"%PDF-": "a PDF document",
    b"PK\x03\x04": "a zip archive or an Office document",
    b"\xd0\xcf\x11\xe0": "an old or password-protected Office document",
    b"\x89PNG": "a PNG image",
    b"\xff\xd8\xff": "a JPEG image",
    b"GIF87a": "a GIF image",
    b"GIF89a": "a GIF image",
    b"\x1f\x8b": "a gzip archive",
    b"SQLite format 3\0": "an SQLite database",
    b"\x7fELF": "a compiled program",
}
_NEWLINE = re.compile(r"\r\n|\r(?!\n)|(?<!\r)\n")
_CONTROL = re.compile(r"[\x01-\x06\x0e-\x19\x1c-\x1f]")
_STRAY_BYTE = re.compile(r"[\udc80-\udcff]")
# Other scripts, read as Windows-1252, give long runs of accents, or signs such as ³ in the middle of words.
_NOT_WESTERN = re.compile(r"[^\x00-\x7f\xa0]{4}|ƒ.ƒ|[a-z][£¥¦¨¯±³¹¼½¾¿][a-z]")


@dataclass(frozen=True)
class SavedText:
    """A text together with the way it was saved, so that an edit leaves every other byte alone."""

    raw: str
    """The text with its own line endings. Stray bytes among UTF-8 are kept as surrogates."""
    encoding: str
    mark: bytes = b""

    @property
    def text(self) -> str:
        """The text with `\\n` line endings."""
        return normalise_newlines(_legible(self.raw))

    def spans(self, passage: str) -> list[tuple[int, int]]:
        """Where a passage occurs in `raw`, whatever its line endings, overlapping occurrences included."""
        pattern = f"(?:{_NEWLINE.pattern})".join(map(re.escape, normalise_newlines(passage).split("\n")))
        return [match.span(1) for match in re.finditer(f"(?=({pattern}))", _legible(self.raw))]

    def line_at(self, offset: int) -> int:
        """The number of the line that holds an offset into `raw`."""
        return len(_NEWLINE.findall(self.raw, 0, offset)) + 1

    def replaced(self, span: tuple[int, int], new: str) -> bytes:
        """The file's bytes with one span replaced. Raises UnicodeEncodeError if its encoding cannot hold `new`."""
        start, end = span
        endings = _NEWLINE.findall(self.raw, start, end) or _NEWLINE.findall(self.raw) or ["\n"]
        new = normalise_newlines(new).replace("\n", Counter(endings).most_common(1)[0][0])
        before, after = (part.encode(self.encoding, "surrogateescape") for part in (self.raw[:start], self.raw[end:]))
        return self.mark + before + new.encode(self.encoding) + after


def decode(data: bytes) -> str:
    """The text in some bytes, with `\\n` line endings. Raises InputError for binary data."""
    saved = detect(data)
    if saved is None:
        raise InputError(f"This is {binary_kind(data)}, not text. Save it as UTF-8 text.")
    return saved.text


def detect(data: bytes, *, whole: bool = True) -> SavedText | None:
    """Work out how text was saved; None for binary data. Unless `whole`, the data may end inside a character."""
    if data.startswith(tuple(_SIGNATURES)):
        return None
    mark = next((mark for mark in _MARKS if data.startswith(mark)), b"")
    body = data[len(mark) :]
    encoding = _MARKS.get(mark) or _unmarked_utf16(body) or "utf-8"
    try:
        raw = codecs.getincrementaldecoder(encoding)("surrogateescape").decode(body, final=whole)
    except UnicodeDecodeError:
        return None
    sample = raw[:_SAMPLE]
    if "\0" in sample or len(_CONTROL.findall(sample)) > 1 + len(sample) // 25:
        return None
    if encoding == "utf-8" and not mark and not _mostly_utf8(raw):
        encoding = _legacy_encoding(body if whole else body[: body.rfind(b"\n") + 1] or body)
        raw = body.decode(encoding, "surrogateescape")
    return SavedText(raw, encoding, mark)


def binary_kind(data: bytes) -> str:
    """What binary data is, in a few words."""
    return next((kind for signature, kind in _SIGNATURES.items() if data.startswith(signature)), "binary data")


def normalise_newlines(text: str) -> str:
    """The text with Windows and old Macintosh line endings as `\\n`."""
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _legible(raw: str) -> str:
    # A stray byte is nearly always pasted from Windows. One character for each keeps offsets into `raw` true.
    return _STRAY_BYTE.sub(lambda stray: bytes([ord(stray[0]) - 0xDC00]).decode("cp1252", "replace"), raw)


def _unmarked_utf16(data: bytes) -> str | None:
    sample = data[:_SAMPLE]
    if b"\0" not in sample or len(sample) % 2:
        return None
    even, odd = sample[0::2].count(0), sample[1::2].count(0)
    if max(even, odd) < len(sample) / 16 or min(even, odd) > max(even, odd) / 8:
        return None
    return "utf-16-le" if odd > even else "utf-16-be"


def _mostly_utf8(raw: str) -> bool:
    strays = len(_STRAY_BYTE.findall(raw))
    return len(raw) - len(raw.encode("ascii", "ignore")) >= 2 * strays


def _legacy_encoding(data: bytes) -> str:
    # Detectors misjudge short Western text, so Windows-1252 wins unless the result does not look like such text.
    western = data.decode("cp1252", "replace")
    if "\ufffd" not in western and not _NOT_WESTERN.search(western):
        return "cp1252"
    from charset_normalizer import from_bytes

    best = from_bytes(data, cp_exclusion=["utf_16", "utf_16_be", "utf_16_le"]).best()
    return best.encoding if best else "cp1252"


def unfenced(text: str) -> str:
    """Without a code fence round it, as when it was pasted from a chat. Its lines keep their numbers."""
    return fenced[1] + fenced[2] if (fenced := _FENCED.fullmatch(text)) else text

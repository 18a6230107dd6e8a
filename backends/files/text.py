"""Decodes text files, names the format of binary ones, and strips the code fence from text pasted from a chat."""

import re

from evomagentic.core.errors import InputError
from evomagentic.core.text import detect, text_of

_FENCED = re.compile(r"(\s*+)```\w*+ *+(\n.*\n)```\s*+", re.DOTALL)
_SIGNATURES = {
    b"%PDF-": "a PDF document",
    b"PK\x03\x04": "a zip archive or an Office document",
    b"\xd0\xcf\x11\xe0": "an old or password-protected Office document",
    b"\x89PNG": "a PNG image",
    b"\xff\xd8\xff": "a JPEG image",
    b"GIF8": "a GIF image",
    b"\x1f\x8b": "a gzip archive",
    b"SQLite format 3\0": "an SQLite database",
    b"\x7fELF": "a compiled program",
}


def decode(data: bytes) -> str:
    """The text in some bytes, with `\\n` line endings. Raises InputError for binary data or an unclear encoding."""
    if (encoding := detect(data)) is None:
        raise InputError(f"This is {binary_kind(data)}, not text. Save it as UTF-8 text.")
    if encoding.doubt:
        raise InputError(encoding.doubt)
    return text_of(data, encoding.name) or ""


def binary_kind(data: bytes) -> str:
    """Name the format of binary data, such as "a PNG image"."""
    return next((kind for signature, kind in _SIGNATURES.items() if data.startswith(signature)), "binary data")


def unfenced(text: str) -> str:
    """Strip a Markdown code fence from around a text, keeping its line numbers."""
    return fenced[1] + fenced[2] if (fenced := _FENCED.fullmatch(text)) else text

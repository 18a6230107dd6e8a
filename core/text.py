"""Turns bytes into text, whichever common encoding and line ending they were saved with."""

# Each further code page makes a short Western file likelier to be misread: with cp1250, "£5" becomes "Ł5".
_ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1252", "cp1251", "cp1254", "cp932", "gb18030"),
)
# Terminal colours and the end-of-file mark of DOS, which chardet takes for signs of binary data.
_CONTROLS_IN_TEXT = bytes.maketrans(b"\x1b\x1a", b"  ")


def encoding_of(data: bytes) -> str | None:
    """The name of the codec that reads some bytes, or None if they are not text."""
    import chardet

    sample = data.translate(_CONTROLS_IN_TEXT)
    found = chardet.detect(sample, max_bytes=len(data) + 1, include_encodings=_ENCODINGS, compat_names=False)
    return found["encoding"]


def text_of(data: bytes) -> str | None:
    """The text in some bytes, with `\\n` line endings, or None if they are not text."""
    encoding = encoding_of(data)
    return None if encoding is None else normalise_newlines(data.decode(encoding, "replace"))


def normalise_newlines(text: str) -> str:
    """The text with Windows and old Macintosh line endings as `\\n`."""
    return text.replace("\r\n", "\n").replace("\r", "\n")

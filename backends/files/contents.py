"""Gets the contents of files out of, and into, a folder that untrusted programs have used."""

import os
import stat
from collections.abc import Callable
from dataclasses import dataclass, replace
from importlib.util import find_spec

from evomagentic.backends.files import archives, documents, sheets
from evomagentic.backends.files.paths import Place
from evomagentic.backends.files.text import binary_kind
from evomagentic.backends.files.tree import size_text
from evomagentic.backends.folders import atomic_draft
from evomagentic.core.concurrency import raise_if_stopped
from evomagentic.core.errors import InputError
from evomagentic.core.text import detect, text_of

MAX_BYTES = 20_000_000
MAX_ROWS = 20_000
_NOT_ASCII = bytes(range(128, 256))
# Opening a FIFO would otherwise wait for ever.
_READ = os.O_RDONLY | getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)


@dataclass(frozen=True)
class Contents:
    """A file as text."""

    text: str = ""
    binary: str | None = None
    """For a file without text, what it is, such as "a PNG image"."""
    cut: bool = False
    """Whether the file goes on beyond `text`."""
    doubt: str = ""
    """A warning if the encoding was a guess."""


@dataclass(frozen=True)
class Reader:
    """Gives files as text: documents as Markdown, recordings as transcripts, workbooks as rows, archives as lists."""

    transcriber: str
    is_source: Callable[[Place], bool]
    """Whether an HTML file may be edited, and so is shown as source and not as Markdown."""

    def load(self, place: Place, *, preview: bool = False, listen: bool = True) -> Contents:
        """Read a file as text, or with `preview` only its start. A recording is transcribed only with `listen`."""
        raise_if_stopped()
        suffix, name = place.path.suffix.lower(), str(place)
        if suffix in documents.RECORDINGS:
            if preview or not listen:
                return Contents(binary="a recording, which is transcribed when it is read", cut=True)
            data = _limited(place, documents.LARGEST_RECORDING)
            return Contents(documents.transcript(data, name, self.transcriber))
        if suffix == ".zip":
            return Contents(archives.listing(_limited(place, archives.LARGEST_UNPACKED), name))
        if suffix in documents.DOCUMENTS and documents.is_document(name, read_bytes(place, 4096)):
            return Contents(documents.document_text(_limited(place, documents.LARGEST_DOCUMENT), suffix, name))
        if suffix in documents.PAGES and not self.is_source(place) and find_spec("markitdown"):
            page = _plain(place, MAX_BYTES, MAX_ROWS)
            return replace(page, text=page.text and documents.document_text(page.text.encode(), suffix, name))
        return _plain(place, 16_000, 60) if preview else _plain(place, MAX_BYTES, MAX_ROWS)


def _limited(place: Place, limit: int) -> bytes:
    if place.host.lstat().st_size > limit:
        raise InputError(f"{place} is over the limit of {size_text(limit)} for its kind. Split it, or use a program.")
    return read_bytes(place, limit)


def _plain(place: Place, max_bytes: int, max_rows: int) -> Contents:
    workbook = place.path.suffix.lower() in sheets.SUFFIXES
    limit = MAX_BYTES if workbook else max_bytes
    data = read_bytes(place, limit + 1)
    whole = len(data) <= limit
    if workbook and whole and data.startswith(b"PK"):
        found = sheets.read_sheets(data, str(place), max_rows=max_rows)
        return Contents("".join(map(_sheet_text, found)), cut=any(sheet.cut for sheet in found))
    # Half a character at the cut would make UTF-8 look like another encoding.
    data = data if whole else data[:limit].rstrip(_NOT_ASCII) or data[:limit]
    if (encoding := detect(data)) is None:
        return Contents(binary=binary_kind(data))
    return Contents(text_of(data, encoding.name) or "", cut=not whole, doubt=encoding.doubt)


def read_bytes(place: Place, limit: int) -> bytes:
    """Up to `limit` bytes of a regular file."""
    _require_file(place, place.host.lstat().st_mode)
    with os.fdopen(os.open(place.host, _READ), "rb") as file:
        _require_file(place, os.fstat(file.fileno()).st_mode)
        return file.read(limit)


def store(place: Place, data: bytes) -> None:
    """Write a file atomically, creating its folders and keeping its mode."""
    mode = place.host.lstat().st_mode if os.path.lexists(place.host) else None
    if mode is not None:
        _require_file(place, mode)
    place.host.parent.mkdir(parents=True, exist_ok=True)
    with atomic_draft(place.host) as draft, draft.open("xb") as file:
        if mode is not None:
            draft.chmod(mode & 0o777)
        file.write(data)


def _require_file(place: Place, mode: int) -> None:
    if stat.S_ISDIR(mode):
        raise InputError(f"{place} is a folder. List it, and name a file inside it.")
    if not stat.S_ISREG(mode):
        raise InputError(f"{place} is a pipe, socket or device, not a regular file. Use another file.")


def _sheet_text(sheet: sheets.Sheet) -> str:
    size = f"{'over ' if sheet.cut else ''}{len(sheet.rows)} rows{', hidden' if sheet.hidden else ''}"
    rows = [" | ".join(cell.replace("\n", "\\n") for cell in row) for row in sheet.rows]
    rows = [f"{row} (hidden row)" if number in sheet.hidden_rows else row for number, row in enumerate(rows)]
    return "\n".join([f"## Sheet {sheet.name} ({size})", *rows, ""])

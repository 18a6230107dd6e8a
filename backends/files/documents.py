"""Documents, recordings and pictures in a form that a model can take, within stated limits."""

import hashlib
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections import OrderedDict
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import PurePosixPath
from subprocess import PIPE

from evomagentic.backends.files import archives, converter
from evomagentic.backends.files.text import binary_kind
from evomagentic.core.clipping import one_line, storable
from evomagentic.core.concurrency import raise_if_stopped
from evomagentic.core.errors import InputError, missing_extra
from evomagentic.core.text import text_of

DOCUMENTS = {
    ".pdf": "a PDF",
    ".docx": "a Word document",
    ".pptx": "a PowerPoint presentation",
    ".xls": "an Excel workbook",
    ".epub": "an e-book",
}
PAGES = (".html", ".htm", ".xhtml")
RECORDINGS = (".wav", ".mp3", ".m4a", ".flac", ".ogg", ".opus", ".aac", ".wma", ".mp4", ".mov", ".mkv", ".webm", ".avi")
PICTURES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".bmp", ".tif", ".tiff")

LARGEST_DOCUMENT, LARGEST_RECORDING = 100_000_000, 1_000_000_000
MOST_PAGES = 2000
LONGEST_RECORDING = 2 * 3600

_SECONDS, _PICTURE_SECONDS = 600, 60
_MEMORY = 4 * 1024**3
_KEPT_CHARACTERS, _AT_A_TIME = 50_000_000, 200
_SENT_AS_THEY_ARE = {b"\x89PNG": "image/png", b"\xff\xd8\xff": "image/jpeg"}
_LARGEST_SENT = 1_000_000

_texts: OrderedDict[tuple[bytes, str], str] = OrderedDict()
"""Converted texts by (file digest, suffix or model), so that a file read page by page is converted once."""
_lock = threading.Lock()


def _key(data: bytes, how: str) -> tuple[bytes, str]:
    return hashlib.sha256(data).digest(), how


def _keep(key: tuple[bytes, str], text: str) -> str:
    with _lock:
        _texts[key] = text
        while len(_texts) > 1 and sum(map(len, _texts.values())) > _KEPT_CHARACTERS:
            _texts.popitem(last=False)
    return text


def is_document(name: str, data: bytes) -> bool:
    """Whether a file has to be converted to be read. Some exports are plain text under a document's ending."""
    return _suffix(name) in DOCUMENTS and text_of(data[:4096]) is None


def texts_of(files: Mapping[str, bytes]) -> dict[str, str | InputError]:
    """Return each file's text for `read_text`, or the error that says why it has none."""
    found = _converted_texts({name: (data, _suffix(name)) for name, data in files.items() if is_document(name, data)})
    for name, data in files.items():
        if name not in found:
            text = text_of(data)
            found[name] = InputError(f"{name} is {binary_kind(data)}, not text.") if text is None else text
        elif not str(found[name]).strip():
            found[name] = InputError(f"{name} has no text. It may be a scan or a picture.")
    return found


def document_text(data: bytes, suffix: str, name: str) -> str:
    """Convert a document to Markdown, with a heading above each page of a PDF. HTML has to be in UTF-8."""
    text = _converted_texts({name: (data, ".html" if suffix in PAGES else suffix)})[name]
    if isinstance(text, InputError):
        raise text
    if suffix != ".pdf":
        return text
    pages = [page.strip() or "(No text. It may be a scan or a picture.)" for page in text.split("\f")]
    return "\n".join(f"## Page {number} of {len(pages)}\n{page}\n" for number, page in enumerate(pages, 1))


def _suffix(name: str) -> str:
    return PurePosixPath(name).suffix.lower()


def _converted_texts(documents: Mapping[str, tuple[bytes, str]]) -> dict[str, str | InputError]:
    found: dict[str, str | InputError] = {}
    for name, (data, suffix) in documents.items():
        try:
            if (known := _texts.get(_key(data, suffix))) is not None:
                found[name] = known
            else:
                _check(data, suffix, name)
        except InputError as error:
            found[name] = error
    waiting = [name for name in documents if name not in found]
    for names in (waiting[start : start + _AT_A_TIME] for start in range(0, len(waiting), _AT_A_TIME)):
        batch = [documents[name] for name in names]
        request = {"to": "text", "documents": [(suffix, len(data)) for data, suffix in batch], "most": MOST_PAGES}
        label = names[0] if len(names) == 1 else f"One of the documents from {names[0]} to {names[-1]}"
        try:
            replies = json.loads(_converted(b"".join(data for data, _ in batch), label, request, _SECONDS))
        except InputError as error:
            found |= dict.fromkeys(names, error)
            continue
        for name, (text, problem) in zip(names, replies, strict=True):
            found[name] = InputError(f"{name} {problem}.") if problem else _keep(_key(*documents[name]), storable(text))
    return found


def _check(data: bytes, suffix: str, name: str) -> None:
    _require(name, "documents", "pypdfium2" if suffix == ".pdf" else "markitdown")
    if len(data) > LARGEST_DOCUMENT:
        raise InputError(f"{name} is over the limit of {LARGEST_DOCUMENT // 10**6} MB for a document. Split it.")
    if data.startswith(b"PK"):
        archives.members(data, name)
    elif suffix in (".docx", ".pptx"):
        raise InputError(f"{name} has a password, or is not {DOCUMENTS[suffix]}. Save it again without one.")


def transcript(data: bytes, name: str, model: str) -> str:
    _require(f"Listening to {name}", "audio", "av")
    if (known := _texts.get(key := _key(data, model))) is not None:
        return known
    from evomagentic.backends.speech import transcribe

    return _keep(key, transcribe(_converted(data, name, {"to": "sound", "most": LONGEST_RECORDING}, _SECONDS), model))


def picture(data: bytes, name: str, page: int = 1) -> tuple[str, bytes]:
    """Return the media type and bytes of an image, or of one page of a PDF, at a size that providers accept."""
    if len(data) <= _LARGEST_SENT and (
        kind := next((k for mark, k in _SENT_AS_THEY_ARE.items() if data.startswith(mark)), None)
    ):
        return kind, data
    _require(name, "documents", "PIL", "pypdfium2")
    if len(data) > LARGEST_DOCUMENT:
        raise InputError(f"{name} is over the limit of {LARGEST_DOCUMENT // 10**6} MB for a picture.")
    return "image/jpeg", _converted(data, name, {"to": "picture", "page": page}, _PICTURE_SECONDS)


def _require(what: str, extra: str, *modules: str) -> None:
    if not all(map(find_spec, modules)):
        raise missing_extra(what, extra)


def _converted(data: bytes, name: str, request: dict[str, object], seconds: float) -> bytes:
    command = [sys.executable, "-P", converter.__file__, json.dumps({**request, "memory": _MEMORY})]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1", "PYTHONUTF8": "1", "ORT_DISABLE_TELEMETRY": "1"}
    end = time.monotonic() + seconds
    with tempfile.TemporaryFile() as given:
        given.write(data)
        given.seek(0)
        with subprocess.Popen(command, stdin=given, stdout=PIPE, stderr=PIPE, env=environment) as process:
            try:
                output, errors = _collected(process, end)
            except subprocess.TimeoutExpired:
                raise InputError(f"{name} could not be read within {seconds:g} seconds. Split it.") from None
            finally:
                process.kill()
    if process.returncode == 0:
        return output
    last = one_line(errors.decode(errors="replace").strip().rpartition("\n")[2], 200)
    refused = process.returncode == converter.REFUSED
    raise InputError(f"{name} {last}." if refused else f"{name} cannot be read ({last}).")


def _collected(process: subprocess.Popen[bytes], end: float) -> tuple[bytes, bytes]:
    """Wait for a process's output in short steps, so that a cancelled or timed-out run stops waiting."""
    while True:
        raise_if_stopped()
        try:
            return process.communicate(timeout=0.1)
        except subprocess.TimeoutExpired:
            if time.monotonic() > end:
                raise

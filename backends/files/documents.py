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
from collections.abc import Callable
from importlib.util import find_spec
from subprocess import PIPE

from evomagentic.backends.files import archives, converter
from evomagentic.core.clipping import one_line, storable
from evomagentic.core.concurrency import raise_if_stopped
from evomagentic.core.errors import InputError, missing_extra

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

_SECONDS, _PREVIEW_SECONDS = 600, 60
_MEMORY = 4 * 1024**3
_KEPT = 16
_SENT_AS_THEY_ARE = {b"\x89PNG": "image/png", b"\xff\xd8\xff": "image/jpeg"}
_LARGEST_SENT = 1_000_000

_texts: OrderedDict[tuple[object, ...], str] = OrderedDict()
_lock = threading.Lock()


def _kept(data: bytes, how: object, make: Callable[[], str]) -> str:
    """A long file is read a page at a time, and converted once."""
    key = (hashlib.sha256(data).digest(), how)
    with _lock:
        text = _texts.pop(key, None)
    text = make() if text is None else text
    with _lock:
        _texts[key] = text
        if len(_texts) > _KEPT:
            _texts.popitem(last=False)
    return text


def document_text(data: bytes, suffix: str, name: str, preview: bool = False) -> str:
    """As Markdown. A web page has to be in UTF-8."""
    suffix = ".html" if suffix in PAGES else suffix
    _require(name, "documents", "markitdown", *([] if suffix == ".html" else ["pypdfium2"]))
    if len(data) > LARGEST_DOCUMENT:
        raise InputError(f"{name} is over the limit of {LARGEST_DOCUMENT // 10**6} MB for a document. Split it.")
    if data.startswith(b"PK"):
        archives.members(data, name)
    elif suffix in (".docx", ".pptx"):
        raise InputError(f"{name} has a password, or is not {DOCUMENTS[suffix]}. Save it again without one.")
    request = {"to": "text", "suffix": suffix, "most": MOST_PAGES, "preview": preview and suffix == ".pdf"}
    seconds = _PREVIEW_SECONDS if preview else _SECONDS
    return _kept(data, str(request), lambda: storable(_converted(data, name, request, seconds).decode()))


def transcript(data: bytes, name: str, model: str) -> str:
    _require(f"Listening to {name}", "audio", "av")
    if len(data) > LARGEST_RECORDING:
        raise InputError(f"{name} is over the limit of {LARGEST_RECORDING // 10**9} GB for a recording. Split it.")

    def listen() -> str:
        from evomagentic.backends.speech import transcribe

        return transcribe(_converted(data, name, {"to": "sound", "most": LONGEST_RECORDING}, _SECONDS), model)

    return _kept(data, model, listen)


def picture(data: bytes, name: str, page: int = 1) -> tuple[str, bytes]:
    """Its media type and its bytes, at a size that providers take. Of a PDF, one page."""
    if len(data) <= _LARGEST_SENT and (
        kind := next((k for mark, k in _SENT_AS_THEY_ARE.items() if data.startswith(mark)), None)
    ):
        return kind, data
    _require(name, "documents", "PIL", "pypdfium2")
    if len(data) > LARGEST_DOCUMENT:
        raise InputError(f"{name} is over the limit of {LARGEST_DOCUMENT // 10**6} MB for a picture.")
    return "image/jpeg", _converted(data, name, {"to": "picture", "page": page}, _PREVIEW_SECONDS)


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
    """Wait in short steps, so that a run that is cancelled or out of time does not wait on."""
    while True:
        raise_if_stopped()
        try:
            return process.communicate(timeout=0.1)
        except subprocess.TimeoutExpired:
            if time.monotonic() > end:
                raise

"""One shelf's vectors in embedded Chroma, shared safely between processes.

Chroma's embedded client is not made for that: two writers damage a store, and a reader goes stale. So a folder is used
only under a file lock, and a client is kept open only for as long as no other process has written.
"""

import secrets
import shutil
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock
from pydantic import BaseModel

from evomagentic.backends.embeddings import Vectors
from evomagentic.backends.index.collection import Collection, Handles, client_settings
from evomagentic.backends.storage.home import Home

_MOST_OPEN = 16
_MANIFEST = "manifest.json"
_NAME = "passages"
_COUNT = slice(20, 28)
"""Where the header of the vector files says how many they hold."""


class IndexManifest(BaseModel):
    """Written after every use. A folder that does not match it was damaged, or its writer crashed."""

    model: str
    latest: list[str] = []
    writer: str = ""
    """A random token that changes with every write, so that other processes know to reopen the collection."""
    files: dict[str, tuple[int, int]] = {}


_open: dict[Path, tuple[Handles, str]] = {}
"""This process's open collections, the least recently used first, each with the `writer` that it last saw."""
_in_process = threading.RLock()


class EmbeddedCollection(Collection):
    """Valid only inside `EmbeddedChroma.holding`."""

    def __init__(self, folder: Path, model: str) -> None:
        self._folder, self._model = folder, model
        self._stored = stored = _manifest(folder)
        if stored and stored.model == model and stored.files == _files(folder):
            self.latest, self._writer = stored.latest, stored.writer
        else:
            self.clear()

    def handles(self, writing: bool = False) -> Handles:
        if self._folder in _open and _open[self._folder][1] != self._writer:
            _close(self._folder)
        handles = _open.pop(self._folder)[0] if self._folder in _open else _connect(self._folder)
        if writing:
            (self._folder / _MANIFEST).unlink(missing_ok=True)
            self._writer = secrets.token_hex(8)
        _open[self._folder] = handles, self._writer
        while len(_open) > _MOST_OPEN:
            _close(next(iter(_open)))
        return handles

    def clear(self) -> None:
        _close(self._folder)
        shutil.rmtree(self._folder, ignore_errors=True)
        self.latest, self._writer = [], secrets.token_hex(8)

    def add(self, ids: Sequence[str], vectors: Vectors) -> None:
        is_new = not self.latest
        super().add(ids, vectors)
        if is_new:
            _zero_unused_files(self._folder)

    def write_manifest(self) -> None:
        manifest = IndexManifest(model=self._model, latest=self.latest, writer=self._writer, files=_files(self._folder))
        if manifest.files and manifest != self._stored:
            (self._folder / _MANIFEST).write_text(manifest.model_dump_json(), encoding="utf-8")


class EmbeddedChroma:
    def __init__(self, home: Home) -> None:
        self._home = home

    @contextmanager
    def holding(self, shelf: str, model: str) -> Iterator[EmbeddedCollection]:
        with _locked(folder := self._home.local / "index" / shelf):
            collection = EmbeddedCollection(folder, model)
            yield collection
            collection.write_manifest()

    def discard(self, shelf: str) -> None:
        if (folder := self._home.local / "index" / shelf).exists():
            with _locked(folder):
                _close(folder)
                if folder.exists():
                    shutil.rmtree(folder)


def _zero_unused_files(folder: Path) -> None:
    """Blank Chroma's new vector files. It fills them from uncleared memory, which may hold a task's text or a key."""
    for header in folder.glob("*/header.bin"):
        if not any(header.read_bytes()[_COUNT]):
            for path in (header.with_name("data_level0.bin"), header.with_name("length.bin")):
                with path.open("r+b") as file:
                    file.write(bytes(path.stat().st_size))


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    with _in_process, FileLock(folder.with_suffix(".lock")):
        yield


def _connect(folder: Path) -> Handles:
    import chromadb

    return Handles(chromadb.PersistentClient(str(folder), client_settings()), _NAME)


def _close(folder: Path) -> None:
    if opened := _open.pop(folder, None):
        opened[0].client.close()


def _manifest(folder: Path) -> IndexManifest | None:
    try:
        return IndexManifest.model_validate_json((folder / _MANIFEST).read_bytes())
    except (OSError, ValueError):
        return None


def _files(folder: Path) -> dict[str, tuple[int, int]]:
    """Return each file's size and time, to notice damage before Chroma's native code reads the file and crashes."""
    found = {path: path.stat() for path in folder.rglob("*") if path.is_file() and path.name != _MANIFEST}
    return {path.relative_to(folder).as_posix(): (stat.st_size, stat.st_mtime_ns) for path, stat in found.items()}

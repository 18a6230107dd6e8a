"""One shelf's vectors in embedded Chroma, shared safely between processes.

Chroma's embedded client is not made for that: two writers damage a store, and a reader goes stale. So a folder is used
only under a file lock, and a client is kept open only for as long as no other process has written.
"""

import secrets
import shutil
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock
from pydantic import BaseModel

from evomagentic.backends.embeddings import Vectors
from evomagentic.backends.index.collection import REMEMBERED, client_settings, nearest_in, store_on
from evomagentic.backends.storage.home import Home

if TYPE_CHECKING:
    from langchain_chroma import Chroma

_MOST_OPEN = 16
_MANIFEST = "manifest.json"
_NAME = "passages"
_COUNT = slice(20, 28)
"""Where the header of the vector files says how many they hold."""


class IndexManifest(BaseModel):
    """Written after every use. A folder that differs from it was damaged, or its writer was cut short."""

    model: str
    latest: list[str] = []
    writer: str = ""
    """Changes with every write."""
    files: dict[str, tuple[int, int]] = {}


@dataclass
class _Open:
    client: Any
    store: "Chroma"
    writer: str


_open: dict[Path, _Open] = {}
_in_process = threading.RLock()


class EmbeddedCollection:
    """Valid within `holding`."""

    def __init__(self, folder: Path, model: str) -> None:
        self._folder = folder
        self._stored = _manifest(folder)
        if self._stored and self._stored.model == model and self._stored.files == _files(folder):
            self.manifest = self._stored.model_copy()
        else:
            self.manifest = IndexManifest(model=model)
            self.clear()

    @property
    def latest(self) -> list[str]:
        return self.manifest.latest

    def clear(self) -> None:
        _close(self._folder)
        shutil.rmtree(self._folder, ignore_errors=True)
        self.manifest = IndexManifest(model=self.manifest.model, writer=secrets.token_hex(8))

    def add(self, ids: Sequence[str], vectors: Vectors) -> None:
        """Chroma gets no text. LangChain's own `add_texts` would store it, and embed it again."""
        self._writing().upsert(ids=list(ids), embeddings=vectors, documents=[""] * len(ids))
        if not self.manifest.latest:
            _blank(self._folder)
        self.manifest.latest = [*self.manifest.latest, *ids][-REMEMBERED:]

    def remove(self, ids: Sequence[str]) -> None:
        self._writing().delete(ids=list(ids))

    def nearest(self, vector: Vectors, count: int) -> dict[str, float]:
        return nearest_in(self._opened().store, vector, count)

    def holds(self, ids: Sequence[str]) -> bool:
        return len(self._opened().store.get(list(ids), include=[])["ids"]) == len(ids)

    def _writing(self) -> Any:
        opened = self._opened()
        (self._folder / _MANIFEST).unlink(missing_ok=True)
        opened.writer = self.manifest.writer = secrets.token_hex(8)
        return opened.client.get_collection(_NAME, embedding_function=None)

    def _opened(self) -> _Open:
        if self._folder in _open and _open[self._folder].writer != self.manifest.writer:
            _close(self._folder)
        opened = _open.pop(self._folder, None) or _connect(self._folder, self.manifest.writer)
        _open[self._folder] = opened
        while len(_open) > _MOST_OPEN:
            _close(next(iter(_open)))
        return opened

    def seal(self) -> None:
        self.manifest.files = _files(self._folder)
        if self.manifest.files and self.manifest != self._stored:
            (self._folder / _MANIFEST).write_text(self.manifest.model_dump_json(), encoding="utf-8")


class EmbeddedChroma:
    def __init__(self, home: Home) -> None:
        self._home = home

    @contextmanager
    def holding(self, shelf: str, model: str) -> Iterator[EmbeddedCollection]:
        with _locked(folder := self._home.local / "index" / shelf):
            collection = EmbeddedCollection(folder, model)
            yield collection
            collection.seal()

    def discard(self, shelf: str) -> None:
        if (folder := self._home.local / "index" / shelf).exists():
            with _locked(folder):
                _close(folder)
                if folder.exists():
                    shutil.rmtree(folder)


def _blank(folder: Path) -> None:
    """Chroma fills new vector files from memory that it has not cleared, which may hold any task's text, or a key."""
    for header in folder.glob("*/header.bin"):
        if not any(header.read_bytes()[_COUNT]):
            for path in (header.with_name("data_level0.bin"), header.with_name("length.bin")):
                with path.open("r+b") as file:
                    file.write(bytes(path.stat().st_size))


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    with _in_process, FileLock(folder.with_suffix(".lock")):
        yield


def _connect(folder: Path, writer: str) -> _Open:
    import chromadb

    client = chromadb.PersistentClient(str(folder), client_settings())
    return _Open(client, store_on(client, _NAME), writer)


def _close(folder: Path) -> None:
    if opened := _open.pop(folder, None):
        opened.client.close()


def _manifest(folder: Path) -> IndexManifest | None:
    try:
        return IndexManifest.model_validate_json((folder / _MANIFEST).read_bytes())
    except (OSError, ValueError):
        return None


def _files(folder: Path) -> dict[str, tuple[int, int]]:
    """Damaged vector files can crash Chroma's native code, so they have to be noticed before it reads them."""
    found = {path: path.stat() for path in folder.rglob("*") if path.is_file() and path.name != _MANIFEST}
    return {path.relative_to(folder).as_posix(): (stat.st_size, stat.st_mtime_ns) for path, stat in found.items()}

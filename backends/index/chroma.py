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

if TYPE_CHECKING:
    from langchain_chroma import Chroma

_MOST_OPEN = 16
_MANIFEST = "manifest.json"
_NAME = "passages"
_REMEMBERED = 20


class Manifest(BaseModel):
    """Written after every use. A folder that differs from it was damaged, or its writer was cut short."""

    model: str
    latest: list[str] = []
    """The ids last added, which say how far the shelf has been copied even if some are deleted."""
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


class Collection:
    """Valid within `holding`."""

    def __init__(self, folder: Path, model: str) -> None:
        self._folder = folder
        self._stored = _manifest(folder)
        if self._stored and self._stored.model == model and self._stored.files == _files(folder):
            self.manifest = self._stored.model_copy()
        else:
            self.manifest = Manifest(model=model)
            self.clear()

    def clear(self) -> None:
        _close(self._folder)
        shutil.rmtree(self._folder, ignore_errors=True)
        self.manifest = Manifest(model=self.manifest.model, writer=secrets.token_hex(8))

    def add(self, ids: Sequence[str], vectors: Vectors) -> None:
        """Chroma gets no text. LangChain's own `add_texts` would store it, and embed it again."""
        self._writing().upsert(ids=list(ids), embeddings=vectors, documents=[""] * len(ids))
        self.manifest.latest = [*self.manifest.latest, *ids][-_REMEMBERED:]

    def remove(self, ids: Sequence[str]) -> None:
        self._writing().delete(ids=list(ids))

    def nearest(self, vector: Vectors, count: int) -> dict[str, float]:
        found = self._opened().store.similarity_search_by_vector_with_relevance_scores(vector.tolist(), count)
        return {str(document.id): 1 - distance for document, distance in found}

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


@contextmanager
def holding(folder: Path, model: str) -> Iterator[Collection]:
    """A folder that is missing, damaged or made with another model comes empty."""
    with _locked(folder):
        collection = Collection(folder, model)
        yield collection
        collection.seal()


def discard(folder: Path) -> None:
    with _locked(folder):
        _close(folder)
        if folder.exists():
            shutil.rmtree(folder)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    with _in_process, FileLock(folder.with_suffix(".lock")):
        yield


def _connect(folder: Path, writer: str) -> _Open:
    import chromadb
    from chromadb.config import Settings
    from langchain_chroma import Chroma

    # By default Chroma reads a .env in the working folder, which may be a stranger's.
    settings = Settings(anonymized_telemetry=False, _env_file=None)
    client = chromadb.PersistentClient(str(folder), settings)
    return _Open(client, Chroma(_NAME, client=client, collection_configuration={"hnsw": {"space": "cosine"}}), writer)


def _close(folder: Path) -> None:
    if opened := _open.pop(folder, None):
        opened.client.close()


def _manifest(folder: Path) -> Manifest | None:
    try:
        return Manifest.model_validate_json((folder / _MANIFEST).read_bytes())
    except (OSError, ValueError):
        return None


def _files(folder: Path) -> dict[str, tuple[int, int]]:
    """Damaged vector files can crash Chroma's native code, so they have to be noticed before it reads them."""
    found = {path: path.stat() for path in folder.rglob("*") if path.is_file() and path.name != _MANIFEST}
    return {path.relative_to(folder).as_posix(): (stat.st_size, stat.st_mtime_ns) for path, stat in found.items()}

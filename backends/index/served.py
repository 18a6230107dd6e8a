"""Shelves' vectors on a Chroma server. No lock is needed, since every writer upserts the same vectors."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any
from urllib.parse import unquote, urlsplit

from evomagentic.backends.embeddings import Vectors
from evomagentic.backends.index.collection import Collection, Handles, client_settings
from evomagentic.backends.storage.home import Home
from evomagentic.core.errors import OutageError

RESTART_SECONDS = 10.0
"""How long to wait for a server that answered the last request to come back."""
_REPLY_SECONDS = 60


class ChromaServer:
    def __init__(self, url: str, home: Home) -> None:
        self._url = urlsplit(url)
        self._home = home
        self._answered = False

    @cached_property
    def _client(self) -> Any:
        import chromadb

        url = self._url
        token = unquote(url.password or url.username or "")
        address = f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path.rstrip('/')}"
        headers = {"Authorization": f"Bearer {token}"} if token else None
        try:
            client: Any = chromadb.HttpClient(
                address, url.port or 8000, url.scheme == "https", headers, client_settings()
            )
        except ValueError as error:
            raise ConnectionError(error) from error
        client._server._session.timeout = _REPLY_SECONDS  # Chroma's client has no timeout.
        return client

    def _name(self, shelf: str) -> str:
        return f"evomagentic-{self._home.id}-{shelf}"

    @contextmanager
    def holding(self, shelf: str, model: str) -> Iterator[Collection]:
        with self._reaching():
            yield _Collection(self._client, self._name(shelf), model)

    def discard(self, shelf: str) -> None:
        with self._reaching():
            _delete(self._client, self._name(shelf))

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        """Raise ConnectionError for a temporary error, which the caller may retry, and OutageError for an outage."""
        from chromadb.errors import ChromaError
        from httpx import TransportError

        try:
            yield
        except ChromaError as error:  # Such as a collection that another worker has just made anew.
            raise ConnectionError(error) from error
        except (TransportError, ConnectionError) as error:
            if self._answered and self._comes_back():
                raise ConnectionError(error) from error
            self._answered, place = False, self._url.netloc.rpartition("@")[2]
            raise OutageError(f"Cannot reach the Chroma server at {place}: {error} Check --chroma-url.") from error
        self._answered = True

    def _comes_back(self) -> bool:
        from httpx import TransportError

        deadline = time.monotonic() + RESTART_SECONDS
        while time.monotonic() < deadline:
            with suppress(TransportError):
                return bool(self._client.heartbeat())
            time.sleep(0.25)
        return False


class _Collection(Collection):
    """Keeps the embedding model's name and the latest ids in the collection's metadata."""

    def __init__(self, client: Any, name: str, model: str) -> None:
        self._name, self._model, self._handles = name, model, Handles(client, name)
        about = self._handles.rows.metadata or {}
        self.latest = about.get("latest", "").split()
        if about.get("model", model) != model:
            self.clear()

    def handles(self, writing: bool = False) -> Handles:
        return self._handles

    def clear(self) -> None:
        _delete(client := self._handles.client, self._name)
        self._handles, self.latest = Handles(client, self._name), []

    def add(self, ids: Sequence[str], vectors: Vectors) -> None:
        super().add(ids, vectors)
        self._handles.rows.modify(metadata={"model": self._model, "latest": " ".join(self.latest)})


def _delete(client: Any, name: str) -> None:
    from chromadb.errors import NotFoundError

    with suppress(NotFoundError):
        client.delete_collection(name)

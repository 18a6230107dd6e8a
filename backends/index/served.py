"""Shelves' vectors on a Chroma server. It needs no lock: whoever copies a passage there copies the same."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any
from urllib.parse import unquote, urlsplit

from evomagentic.backends.embeddings import Vectors
from evomagentic.backends.index.collection import REMEMBERED, client_settings, nearest_in, store_on
from evomagentic.backends.storage.home import Home
from evomagentic.core.errors import OutageError

RESTART_SECONDS = 10.0
"""How long a server that answered the last request is waited for."""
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
        client._server._session.timeout = _REPLY_SECONDS  # Its own setting would wait for ever.
        return client

    def _name(self, shelf: str) -> str:
        return f"evomagentic-{self._home.id}-{shelf}"

    @contextmanager
    def holding(self, shelf: str, model: str) -> Iterator["_Collection"]:
        with self._reaching():
            yield _Collection(self._client, self._name(shelf), model)

    def discard(self, shelf: str) -> None:
        with self._reaching():
            _delete(self._client, self._name(shelf))

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        """A fault that passes is raised as ConnectionError, for the caller to try again."""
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


class _Collection:
    def __init__(self, client: Any, name: str, model: str) -> None:
        self._client, self._name, self._model = client, name, model
        self._open()
        if self._about.get("model", model) != model:
            self.clear()

    def _open(self) -> None:
        self._store = store_on(self._client, self._name)
        # LangChain's own `add_texts` would store the text, and embed it again.
        self._rows = self._client.get_collection(self._name, embedding_function=None)
        self._about = self._rows.metadata or {}
        self.latest: list[str] = self._about.get("latest", "").split()

    def clear(self) -> None:
        _delete(self._client, self._name)
        self._open()

    def add(self, ids: Sequence[str], vectors: Vectors) -> None:
        self._rows.upsert(ids=list(ids), embeddings=vectors, documents=[""] * len(ids))
        self.latest = [*self.latest, *ids][-REMEMBERED:]
        self._rows.modify(metadata={"model": self._model, "latest": " ".join(self.latest)})

    def remove(self, ids: Sequence[str]) -> None:
        self._rows.delete(ids=list(ids))

    def holds(self, ids: Sequence[str]) -> bool:
        return len(self._rows.get(ids=list(ids), include=[])["ids"]) == len(ids)

    def nearest(self, vector: Vectors, count: int) -> dict[str, float]:
        return nearest_in(self._store, vector, count)


def _delete(client: Any, name: str) -> None:
    from chromadb.errors import NotFoundError

    with suppress(NotFoundError):
        client.delete_collection(name)

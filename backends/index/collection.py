"""What a search needs of the place that holds its vectors."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, Protocol

from evomagentic.backends.embeddings import Vectors

if TYPE_CHECKING:
    from langchain_chroma import Chroma

REMEMBERED = 20


class Collection(Protocol):
    """One shelf's vectors. It gets no text."""

    @property
    def latest(self) -> Sequence[str]:
        """The ids last added, which say how far the shelf has been copied even if some are deleted."""

    def clear(self) -> None: ...

    def add(self, ids: Sequence[str], vectors: Vectors) -> None: ...

    def remove(self, ids: Sequence[str]) -> None: ...

    def holds(self, ids: Sequence[str]) -> bool: ...

    def nearest(self, vector: Vectors, count: int) -> dict[str, float]: ...


class Collections(Protocol):
    def holding(self, shelf: str, model: str) -> AbstractContextManager[Collection]:
        """One that is missing, damaged or made with another model comes empty."""

    def discard(self, shelf: str) -> None: ...


def client_settings() -> Any:
    from chromadb.config import Settings

    # By default Chroma reads a .env in the working folder, which may be a stranger's.
    return Settings(anonymized_telemetry=False, _env_file=None)


def store_on(client: Any, name: str) -> "Chroma":
    from langchain_chroma import Chroma

    return Chroma(name, client=client, collection_configuration={"hnsw": {"space": "cosine"}})


def nearest_in(store: "Chroma", vector: Vectors, count: int) -> dict[str, float]:
    found = store.similarity_search_by_vector_with_relevance_scores(vector.tolist(), count)
    return {str(document.id): 1 - distance for document, distance in found}

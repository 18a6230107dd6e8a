"""One shelf's vectors in a Chroma collection. `embedded.py` and `served.py` say where the collection is kept."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from evomagentic.backends.embeddings import Vectors

_LATEST_IDS = 20


class Handles:
    """An open collection: LangChain's store to search it, and Chroma's own object to write to it.

    LangChain's `add_texts` would store the text in Chroma, and embed it again.
    """

    def __init__(self, client: Any, name: str) -> None:
        from langchain_chroma import Chroma

        self.client = client
        self.store = Chroma(name, client=client, collection_configuration={"hnsw": {"space": "cosine"}})
        self.rows = client.get_collection(name, embedding_function=None)


class Collection(ABC):
    """Holds vectors and ids, and never text. It starts empty if it is missing, damaged or made with another model."""

    latest: list[str]
    """The ids last added, which show how far the shelf has been copied even if some are deleted."""

    @abstractmethod
    def handles(self, writing: bool = False) -> Handles: ...

    @abstractmethod
    def clear(self) -> None: ...

    def add(self, ids: Sequence[str], vectors: Vectors) -> None:
        self.handles(writing=True).rows.upsert(ids=list(ids), embeddings=vectors, documents=[""] * len(ids))
        self.latest = [*self.latest, *ids][-_LATEST_IDS:]

    def remove(self, ids: Sequence[str]) -> None:
        self.handles(writing=True).rows.delete(ids=list(ids))

    def holds(self, ids: Sequence[str]) -> bool:
        return len(self.handles().rows.get(ids=list(ids), include=[])["ids"]) == len(ids)

    def nearest(self, vector: Vectors, count: int) -> dict[str, float]:
        """Return the ids of the closest vectors, with their cosine similarities."""
        found = self.handles().store.similarity_search_by_vector_with_relevance_scores(vector.tolist(), count)
        return {str(document.id): 1 - distance for document, distance in found}


def client_settings() -> Any:
    from chromadb.config import Settings

    # By default Chroma reads a .env in the working folder, which may be a stranger's.
    return Settings(anonymized_telemetry=False, _env_file=None)

"""The sentence-transformers model that turns text into vectors. It is loaded on first use, once in a process."""

import threading
from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Protocol

import numpy as np
from numpy.typing import NDArray

from evomagentic.backends.hub import load_pretrained

if TYPE_CHECKING:
    from langchain_core.embeddings import Embeddings

    from evomagentic.backends.bert import Bert

Vectors = NDArray[np.float32]

# The tokenizer may not be shared between threads.
_lock = threading.RLock()


class Embedder(Protocol):
    @property
    def name(self) -> str: ...

    def embed(self, texts: Sequence[str]) -> Vectors:
        """One row of unit length for each text."""


class SentenceEmbedder:
    def __init__(self, name: str) -> None:
        self.name = name

    def embed(self, texts: Sequence[str]) -> Vectors:
        with _lock:
            return _one(self.name, texts[0]) if len(texts) == 1 else _many(self.name, texts)


@lru_cache(maxsize=64)
def _one(name: str, text: str) -> Vectors:
    """A run asks for its task's vector several times."""
    return _many(name, [text])


def _many(name: str, texts: Sequence[str]) -> Vectors:
    return np.array(_load(name).embed_documents(list(texts)), dtype=np.float32)


@lru_cache(maxsize=2)
def _load(name: str) -> "Embeddings | Bert":
    from evomagentic.backends.bert import Bert

    return Bert.on_this_machine(name) or with_the_library(name)


def with_the_library(name: str) -> "Embeddings":
    def opened(cached: bool) -> "Embeddings":
        from langchain_huggingface import HuggingFaceEmbeddings

        options = {"local_files_only": cached, "device": "cpu"}
        return HuggingFaceEmbeddings(
            model_name=name, model_kwargs=options, encode_kwargs={"normalize_embeddings": True}
        )

    return load_pretrained(opened, f"embedding model {name}", "EVOMAGENTIC_EMBEDDINGS")

"""The sentence-transformers model that turns text into vectors. It is loaded on first use, once in a process."""

import threading
import time
from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Protocol

import numpy as np
from numpy.typing import NDArray

from evomagentic.core.errors import OutageError

if TYPE_CHECKING:
    from langchain_core.embeddings import Embeddings

Vectors = NDArray[np.float32]

# The tokenizer may not be shared between threads.
_lock = threading.RLock()

_RETRY_AFTER = 300
_failed: dict[str, tuple[float, str]] = {}
"""Offline, every learner of every run would otherwise wait for the hub."""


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
    if name in _failed and time.monotonic() < _failed[name][0]:
        raise OutageError(_failed[name][1])
    try:
        model = _load(name)
    except OutageError as error:
        _failed[name] = time.monotonic() + _RETRY_AFTER, str(error)
        raise
    return np.array(model.embed_documents(list(texts)), dtype=np.float32)


@lru_cache(maxsize=2)
def _load(name: str) -> "Embeddings":
    """A copy on this machine is used without asking the hub for a newer one, which would not match stored vectors."""
    from langchain_huggingface import HuggingFaceEmbeddings
    from transformers.utils import logging

    logging.disable_progress_bar()  # type: ignore[no-untyped-call]

    def opened(cached: bool) -> "Embeddings":
        options = {"local_files_only": cached, "device": "cpu"}
        return HuggingFaceEmbeddings(
            model_name=name, model_kwargs=options, encode_kwargs={"normalize_embeddings": True}
        )

    try:
        try:
            return opened(cached=True)
        except OSError:
            return opened(cached=False)
    except (OSError, ValueError, RuntimeError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise OutageError(
            f"Cannot load the embedding model {name}: {reason} "
            "It is downloaded once from the Hugging Face hub. Offline, name its folder in EVOMAGENTIC_EMBEDDINGS."
        ) from error

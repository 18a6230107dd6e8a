"""The model that turns text into vectors. It is loaded on first use, once in a process.

The default runs on ONNX Runtime, so a plain install needs no PyTorch. Any other runs on sentence-transformers.
"""

import os
import threading
from collections.abc import Callable, Sequence
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from evomagentic.backends.hub import load_pretrained
from evomagentic.core.errors import missing_extra
from evomagentic.core.settings import EMBEDDINGS

Vectors = NDArray[np.float32]

ONNX_COPY = "Xenova/all-MiniLM-L6-v2"
"""The default model's weights as ONNX. It gives the same vectors."""
_ONNX_FILES = ("onnx/model.onnx", "tokenizer.json")
_MOST_TOKENS = 256
_BATCH = 16

# The tokenizer may not be shared between threads.
_lock = threading.RLock()


class Embedder(Protocol):
    """Turns texts into vectors that are close when the texts mean much the same."""

    @property
    def name(self) -> str: ...

    def embed(self, texts: Sequence[str]) -> Vectors:
        """One row of unit length for each text."""


class SentenceEmbedder:
    """A sentence-transformers model, by its name on the hub or its folder."""

    def __init__(self, name: str) -> None:
        self.name = name

    def embed(self, texts: Sequence[str]) -> Vectors:
        with _lock:
            return _one(self.name, texts[0]) if len(texts) == 1 else _many(self.name, texts)


def is_downloaded(name: str) -> bool:
    from huggingface_hub import try_to_load_from_cache

    if Path(name).is_dir() or name.count("/") > 1:
        return Path(name).is_dir()
    repository, file = (ONNX_COPY, _ONNX_FILES[0]) if name == EMBEDDINGS else (name, "config.json")
    return isinstance(try_to_load_from_cache(repository, file, os.environ.get("HF_HUB_CACHE")), str)


def check_installed(name: str) -> None:
    if name != EMBEDDINGS and not (find_spec("sentence_transformers") and find_spec("langchain_huggingface")):
        raise missing_extra(f"The embedding model {name}", "embeddings")


@lru_cache(maxsize=64)
def _one(name: str, text: str) -> Vectors:
    """A run asks for its task's vector several times."""
    return _many(name, [text])


def _many(name: str, texts: Sequence[str]) -> Vectors:
    return np.array(_load(name)(list(texts)), dtype=np.float32)


@lru_cache(maxsize=2)
def _load(name: str) -> Callable[[list[str]], list[list[float]]]:
    if name == EMBEDDINGS:
        advice = f"Offline, copy {ONNX_COPY} into this machine's Hugging Face cache, or use --learn none."
        return load_pretrained(_MiniLM, f"embedding model {name}", advice).embed
    return with_sentence_transformers(name)


class _MiniLM:
    def __init__(self, offline: bool) -> None:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # It would report its use to Microsoft.
        import onnxruntime
        from huggingface_hub import hf_hub_download
        from tokenizers import Tokenizer

        cache = os.environ.get("HF_HUB_CACHE")
        weights, tokenizer = (
            hf_hub_download(ONNX_COPY, file, cache_dir=cache, local_files_only=offline) for file in _ONNX_FILES
        )
        self._tokenizer = Tokenizer.from_file(tokenizer)
        self._tokenizer.enable_truncation(_MOST_TOKENS)
        self._tokenizer.enable_padding()
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # Idle threads would take a core each.
        options.log_severity_level = 3
        self._session = onnxruntime.InferenceSession(weights, options, providers=["CPUExecutionProvider"])

    def embed(self, texts: list[str]) -> list[list[float]]:
        batches = (texts[start : start + _BATCH] for start in range(0, len(texts), _BATCH))
        return [vector for batch in batches for vector in self._pooled(batch).tolist()]

    def _pooled(self, texts: list[str]) -> Vectors:
        """The mean of the tokens' states, at unit length."""
        encoded = self._tokenizer.encode_batch(texts)
        ids = np.array([text.ids for text in encoded], dtype=np.int64)
        mask = np.array([text.attention_mask for text in encoded], dtype=np.int64)
        states = self._session.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids})[0]
        sums = (states * mask[..., None]).sum(axis=1)
        return np.asarray(sums / np.linalg.norm(sums, axis=1, keepdims=True), dtype=np.float32)


def with_sentence_transformers(name: str) -> Callable[[list[str]], list[list[float]]]:
    check_installed(name)
    from langchain_huggingface import HuggingFaceEmbeddings
    from transformers.utils import logging

    def opened(offline: bool) -> HuggingFaceEmbeddings:
        options = {"local_files_only": offline, "device": "cpu"}
        return HuggingFaceEmbeddings(
            model_name=name, model_kwargs=options, encode_kwargs={"normalize_embeddings": True}
        )

    logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    advice = "Offline, name its folder in EVOMAGENTIC_EMBEDDINGS."
    return load_pretrained(opened, f"embedding model {name}", advice).embed_documents

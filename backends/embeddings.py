"""The model that turns text into vectors. It is loaded on first use, once in a process.

Models run on sentence-transformers. The default one runs on ONNX Runtime, which loads ten times as fast. A request's
thread asks `ready`, which loads the model in the background, and embeds only once that is true.
"""

import atexit
import logging
import os
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import lru_cache
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from evomagentic.backends.hub import RETRY_AFTER, load_pretrained
from evomagentic.core.errors import EvomagenticError
from evomagentic.core.settings import EMBEDDINGS

Vectors = NDArray[np.float32]
Encoder = Callable[[list[str]], Vectors]

ONNX_COPY = "Xenova/all-MiniLM-L6-v2"
"""The default model's weights as ONNX. It gives the same vectors."""
_ONNX_FILES = ("onnx/model.onnx", "tokenizer.json")
_MOST_TOKENS = 256
_BATCH = 16

_log = logging.getLogger("evomagentic")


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
        return _one(self.name, texts[0]) if len(texts) == 1 else _many(self.name, texts)


class _Models:
    """The models of one process."""

    def __init__(self) -> None:
        self.encoders: dict[str, Encoder] = {}
        self.loaders: dict[str, tuple[threading.Thread, float]] = {}
        self.ready: set[str] = set()
        self.starting, self.loading = threading.Lock(), threading.Lock()
        self.native = threading.Lock()
        """Held while native code is loaded. The interpreter can crash if it exits meanwhile."""


_processes = [_Models()]
"""The last item is this process's. A parent's is never freed after a fork, which would wait for lost threads."""


@atexit.register
def _finish_loading() -> None:
    with _processes[-1].native:
        pass


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_finish_loading, after_in_child=lambda: _processes.append(_Models()))


def ready(embedder: Embedder, seconds: float | None = 0) -> bool:
    """Whether the model has loaded, so that embedding a text is quick.

    The first call starts loading it on another thread, and waits up to `seconds`. Later calls do not wait. With None,
    every call waits until loading has succeeded or failed.
    """
    models = _processes[-1]
    if embedder.name in models.ready:
        return True
    with models.starting:
        thread, started = models.loaders.get(embedder.name, (None, 0))
        if thread is None or (not thread.is_alive() and time.monotonic() > started + RETRY_AFTER):
            thread = threading.Thread(target=_warm_up, args=(embedder,), name="evomagentic-embeddings", daemon=True)
            models.loaders[embedder.name] = thread, time.monotonic()
            thread.start()
        elif seconds is not None:
            seconds = 0
    thread.join(seconds)
    return embedder.name in models.ready


def _warm_up(embedder: Embedder) -> None:
    try:
        # Load without embedding if possible: a daemon thread must not be inside the model when the interpreter exits.
        _encoder(embedder.name) if isinstance(embedder, SentenceEmbedder) else embedder.embed(["ready"])
    except EvomagenticError as error:
        _log.warning("Memory is searched by words alone, and the policy takes no request. %s", error)
    else:
        _processes[-1].ready.add(embedder.name)


def is_downloaded(name: str) -> bool:
    from huggingface_hub import try_to_load_from_cache

    if Path(name).is_dir() or name.count("/") > 1:
        return Path(name).is_dir()
    repository, file = (ONNX_COPY, _ONNX_FILES[0]) if name == EMBEDDINGS else (name, "config.json")
    return isinstance(try_to_load_from_cache(repository, file, os.environ.get("HF_HUB_CACHE")), str)


@lru_cache(maxsize=64)
def _one(name: str, text: str) -> Vectors:
    """Embed one text, with a cache, since a run asks for its task's vector several times."""
    return _encoder(name)([text])


def _many(name: str, texts: Sequence[str]) -> Vectors:
    """Embed texts in batches of similar length, to keep padding small."""
    order = np.argsort([len(text) for text in texts], kind="stable")
    batches = [[texts[n] for n in order[start : start + _BATCH]] for start in range(0, len(texts), _BATCH)]
    if not batches:
        return np.zeros((0, 0), dtype=np.float32)
    return np.concatenate([_encoder(name)(batch) for batch in batches])[np.argsort(order)]


def _encoder(name: str) -> Encoder:
    models = _processes[-1]
    if name not in models.encoders:
        with models.loading:
            if name not in models.encoders:
                models.encoders[name] = _with_onnx() if name == EMBEDDINGS else with_sentence_transformers(name)
                models.ready.add(name)
    return models.encoders[name]


def _with_onnx() -> Encoder:
    def opened(offline: bool) -> Encoder:
        from huggingface_hub import hf_hub_download

        cache = os.environ.get("HF_HUB_CACHE")
        files = [hf_hub_download(ONNX_COPY, file, cache_dir=cache, local_files_only=offline) for file in _ONNX_FILES]
        with _processes[-1].native:
            return _MiniLM(*files).embed

    advice = f"Offline, copy {ONNX_COPY} into this machine's Hugging Face cache, or use --learn none."
    return load_pretrained(opened, f"embedding model {EMBEDDINGS}", advice)


class _MiniLM:
    def __init__(self, weights: str, tokenizer: str) -> None:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # It would report its use to Microsoft.
        import onnxruntime
        from tokenizers import Tokenizer

        self._tokenizer = Tokenizer.from_file(tokenizer)
        self._tokenizer.enable_truncation(_MOST_TOKENS)
        self._tokenizer.enable_padding()
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # Idle threads would take a core each.
        options.log_severity_level = 3
        self._session = onnxruntime.InferenceSession(weights, options, providers=["CPUExecutionProvider"])

    def embed(self, texts: list[str]) -> Vectors:
        """The mean of the tokens' states, at unit length."""
        encoded = self._tokenizer.encode_batch(texts)
        ids = np.array([text.ids for text in encoded], dtype=np.int64)
        mask = np.array([text.attention_mask for text in encoded], dtype=np.int64)
        states = self._session.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids})[0]
        sums = (states * mask[..., None]).sum(axis=1)
        return np.asarray(sums / np.linalg.norm(sums, axis=1, keepdims=True), dtype=np.float32)


def with_sentence_transformers(name: str) -> Encoder:
    with _processes[-1].native:
        from sentence_transformers import SentenceTransformer
        from transformers.utils.logging import disable_progress_bar

    def opened(offline: bool) -> SentenceTransformer:
        with _processes[-1].native if offline else nullcontext():
            model: SentenceTransformer = SentenceTransformer(name, device="cpu", local_files_only=offline)
            return model

    def embed(texts: list[str]) -> Vectors:
        with tokenizing:
            return np.asarray(model.encode(texts, normalize_embeddings=True, show_progress_bar=False), np.float32)

    disable_progress_bar()  # type: ignore[no-untyped-call]
    model = load_pretrained(opened, f"embedding model {name}", "Offline, name its folder in EVOMAGENTIC_EMBEDDINGS.")
    tokenizing = threading.Lock()  # Its tokenizer may not be shared between threads.
    return embed

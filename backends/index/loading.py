"""Load an embedding model in the background, so that a search can go by words until it is there."""

import logging
import threading

from evomagentic.backends.embeddings import Embedder
from evomagentic.core.errors import EvomagenticError

_log = logging.getLogger("evomagentic")
_lock = threading.Lock()
_loading: dict[str, threading.Thread] = {}
_loaded: set[str] = set()


def has_loaded(embedder: Embedder, seconds: float) -> bool:
    """Whether the model has loaded. The first call starts that and waits so many seconds, in case it is quick."""
    with _lock:
        if embedder.name not in _loading:
            # Not a daemon: native code that is cut off while it is imported can crash the interpreter's exit.
            thread = threading.Thread(target=_load, args=(embedder,), name="evomagentic-embeddings")
            _loading[embedder.name] = thread
            thread.start()
            thread.join(seconds)
    return embedder.name in _loaded


def _load(embedder: Embedder) -> None:
    try:
        embedder.embed(["ready"])
    except EvomagenticError as error:
        _log.warning("Memory is searched by words alone. %s", error)
    else:
        _loaded.add(embedder.name)

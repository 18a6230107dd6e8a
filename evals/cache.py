"""The models of an evaluation: every call is tallied, and an identical request is answered from disk."""

import json
import secrets
import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from weakref import WeakValueDictionary

from evomagentic.backends.models.client import Client
from evomagentic.backends.models.prompt import Request, digest
from evomagentic.backends.models.replies import Reply
from evomagentic.core.errors import RefusedError
from evomagentic.core.usage import Usage

_DECODING = {"base_url", "temperature", "reply_tokens", "context_size", "tool_calls"}

_being_asked: "WeakValueDictionary[Path, threading.Lock]" = WeakValueDictionary()
_lock = threading.Lock()


@dataclass
class Tally:
    """The calls since it was last taken. Those from the cache count in `usage` like any other."""

    usage: Usage = field(default_factory=Usage)
    paid: Usage = field(default_factory=Usage)
    """The part that was not from the cache."""
    replayed: int = 0
    refused: bool = False
    """Whether the provider refused a request for what was in it."""

    def take(self) -> "Tally":
        taken = replace(self)
        self.usage, self.paid, self.replayed, self.refused = Usage(), Usage(), 0, False
        return taken


class CachedClient(Client):
    """With no folder, calls are only tallied. Waits for the provider are told to the evaluation's `notify`."""

    def __init__(
        self, client: Client, folder: Path | None, seed: int, tally: Tally, notify: Callable[[str], None]
    ) -> None:
        super().__init__(client.model, client.settings)
        self._notify = notify
        self._folder = folder
        self._tally = tally
        self._key = [client.model.spec, client.settings.model_dump(include=_DECODING), seed]

    def complete(self, request: Request, role: str, deadline: float | None, notify: Callable[[str], None]) -> Reply:
        path = self._folder / f"{digest([self._key, request.digest()])}.json" if self._folder else None
        # Conditions that work side by side on the same request have to get the same reply.
        with _lock:
            asking = _being_asked.setdefault(path, threading.Lock()) if path else threading.Lock()
        with asking:
            return self._complete(request, role, deadline, path)

    def _complete(self, request: Request, role: str, deadline: float | None, path: Path | None) -> Reply:
        if path and (reply := _read(path)):
            self._tally.replayed += 1
        else:
            try:
                reply = super().complete(request, role, deadline, self._notify)
            except RefusedError:
                self._tally.refused = True
                raise
            self._tally.paid += reply.usage
            if path:
                _write(path, reply)
        self._tally.usage += reply.usage
        return reply


def _read(path: Path) -> Reply | None:
    """A missing or damaged entry is a miss."""
    try:
        return Reply.load(json.loads(path.read_bytes()))
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return None


def _write(path: Path, reply: Reply) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(f".{secrets.token_hex(4)}.part")
    partial.write_text(json.dumps(reply.dump(), default=str), encoding="utf-8")
    partial.replace(path)

"""The models of an evaluation: every call is tallied, and an identical request is answered from disk."""

import json
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from weakref import WeakValueDictionary

from evomagentic.backends.folders import write_whole
from evomagentic.backends.models.client import Client
from evomagentic.backends.models.prompt import Request, digest
from evomagentic.backends.models.replies import Reply
from evomagentic.backends.storage.home import Home
from evomagentic.core.errors import RefusedError
from evomagentic.core.usage import Usage

_DECODING = {"base_url", "temperature", "reply_tokens", "context_size", "tool_calls"}

_being_asked: "WeakValueDictionary[Path, threading.Lock]" = WeakValueDictionary()
_lock = threading.Lock()


@dataclass
class CallTally:
    """Model calls since the last `take`. Calls that the cache answered count in `usage` like any other."""

    usage: Usage = field(default_factory=Usage)
    paid: Usage = field(default_factory=Usage)
    """The part of `usage` that went to the provider."""
    replayed: int = 0
    refused: bool = False
    """Whether the provider refused a request because of its content."""

    def take(self) -> "CallTally":
        taken = replace(self)
        self.usage, self.paid, self.replayed, self.refused = Usage(), Usage(), 0, False
        return taken

    def add(self, other: "CallTally") -> None:
        self.usage, self.paid = self.usage + other.usage, self.paid + other.paid
        self.replayed, self.refused = self.replayed + other.replayed, self.refused or other.refused


class ResponseCache:
    """Stores model replies in a folder, one JSON file each."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def asking(self, key: str) -> AbstractContextManager[object]:
        with _lock:
            return _being_asked.setdefault(self._folder / key, threading.Lock())

    def get(self, key: str) -> Reply | None:
        """A missing or damaged entry is a miss."""
        try:
            return Reply.load(json.loads((self._folder / f"{key}.json").read_bytes()))
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return None

    def put(self, key: str, reply: Reply) -> None:
        write_whole(self._folder / f"{key}.json", json.dumps(reply.dump(), default=str))


class SharedResponseCache:
    """Stores model replies in the journal of a home that a cluster's workers share."""

    def __init__(self, home: Home) -> None:
        self._home = home

    def asking(self, key: str) -> AbstractContextManager[object]:
        return self._home.database.lock(key, -1)

    def get(self, key: str) -> Reply | None:
        return Reply.load(stored) if (stored := self._home.journal("replies").get(key)) else None

    def put(self, key: str, reply: Reply) -> None:
        self._home.journal("replies").put(key, reply.dump())


class CachedClient(Client):
    """A model client that tallies its calls, and answers from the cache `replies` if one is given.

    Notices of retries and rate limits go to the evaluation's `notify`, and not to the caller's.
    """

    def __init__(
        self,
        client: Client,
        replies: ResponseCache | SharedResponseCache | None,
        seed: int,
        tally: CallTally,
        notify: Callable[[str], None],
    ) -> None:
        super().__init__(client.model, client.settings)
        self._notify = notify
        self._replies = replies
        self._tally = tally
        self._key = [client.model.spec, client.settings.model_dump(include=_DECODING), seed]

    async def complete(
        self, request: Request, role: str, deadline: float | None, notify: Callable[[str], None]
    ) -> Reply:
        key = digest([self._key, request.digest()])
        # Conditions that work side by side on the same request have to get the same reply.
        with self._replies.asking(key) if self._replies else nullcontext():
            return await self._complete(request, role, deadline, key)

    async def _complete(self, request: Request, role: str, deadline: float | None, key: str) -> Reply:
        if self._replies and (reply := self._replies.get(key)):
            reply = self._repriced(reply)
            self._tally.replayed += 1
        else:
            try:
                reply = await super().complete(request, role, deadline, self._notify)
            except RefusedError:
                self._tally.refused = True
                raise
            self._tally.paid += reply.usage
            if self._replies:
                self._replies.put(key, reply)
        self._tally.usage += reply.usage
        return reply

    def _repriced(self, reply: Reply) -> Reply:
        """Price a stored reply as if it came now. The evaluation that stored it may have had other prices, or none."""
        usage, tokens = reply.usage, reply.message.usage_metadata
        if tokens and tokens["total_tokens"]:
            dollars = self._cost(tokens)
        else:
            dollars = self.usage_of(usage.input_tokens, usage.output_tokens).cost_usd
        return replace(reply, usage=usage.model_copy(update={"cost_usd": dollars}))

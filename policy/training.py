"""Keep a namespace's network up to date with the rewards in SQL, each exactly once, from any number of processes."""

import threading
import time
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from safetensors import SafetensorError

from evomagentic.backends.embeddings import Embedder
from evomagentic.backends.index.passages import shelf_of
from evomagentic.backends.storage.database import State
from evomagentic.backends.storage.home import Home
from evomagentic.core.settings import Settings
from evomagentic.policy.decisions import Decisions, Version
from evomagentic.policy.reinforce import REPLAYED, Reinforce

RETRAINED = 2000
"""When the weights have to be rebuilt, they are trained on this many of the latest confirmed runs."""

Held = tuple[Version, Reinforce | None]

_REQUEST_WAIT_SECONDS = 0.1
_NAMESPACES_HELD = 8
_MOST_INPUTS = 50_000
_MOST_UNSAVED_UPDATES, _UNSAVED_SECONDS = 10, 5


class _Saved(NamedTuple):
    namespace: str
    version: Version
    time: float

    def is_recent(self, namespace: str, now: Version) -> bool:
        """Whether a save can be skipped. It costs ten updates, and a reader can redo the missing ones from SQL."""
        same = (namespace, now.generation) == (self.namespace, self.version.generation)
        return (
            same
            and now.updates - self.version.updates < _MOST_UNSAVED_UPDATES
            and time.monotonic() - self.time < _UNSAVED_SECONDS
        )


class Checkpoints:
    """Stores the weights, optimizer and baselines in a LangGraph checkpointer. Use it only inside `held()`.

    It writes to the checkpointer directly, since no graph can be invoked while Python exits, when a last run learns.
    """

    def __init__(self, home: Home, namespace: str, thread: str) -> None:
        self._database = home.database
        self._group = f"policy/{shelf_of('policy', namespace)}"
        self._thread = thread

    @contextmanager
    def held(self, seconds: float = -1) -> Iterator[None]:
        """Hold the lock, without which two writers would lose each other's updates. May raise TimeoutError."""
        with self._database.lock(self._group, seconds) as held:
            if not held:
                raise TimeoutError
            yield

    def load(self) -> State | None:
        """The saved state, or None if it is missing or damaged. It is then rebuilt from the rewards in SQL."""
        return self._database.load_state(self._group, self._thread)

    def save(self, state: State) -> None:
        """Replace the saved state."""
        self._database.save_state(self._group, self._thread, state)

    def remove(self) -> None:
        self._database.remove_states(self._group)


class PolicyTrainer:
    def __init__(self, home: Home, embedder: Embedder, settings: Settings) -> None:
        self._home = home
        self._embedder = embedder
        self._settings = settings
        self._lock = threading.RLock()
        self._saved: _Saved | None = None
        self._held: OrderedDict[str, tuple[Version, Reinforce]] = OrderedDict()

    def checkpoints(self, namespace: str) -> Checkpoints:
        thread = f"{self._settings.policy_rule}/{self._embedder.name}"
        return Checkpoints(self._home, namespace, thread)

    def checked(self, state: dict[str, Any]) -> dict[str, Any]:
        """Validate an imported state, and return a clean copy. Raises ValueError if it makes no network."""
        if not 0 < state["inputs"] <= _MOST_INPUTS:
            raise ValueError("its policy has no network of a usable size")
        try:
            return Reinforce.restored(state, self._settings.policy_rule).state()
        except (SafetensorError, TypeError, ValueError) as error:
            raise ValueError(f"its policy cannot be loaded ({error})") from error

    @contextmanager
    def network(self, namespace: str, save: bool = True) -> Iterator[Reinforce | None]:
        """The network, trained on every reward so far. None before the first confirmed run."""
        with self._lock:
            with self._home.engine.connect() as connection:
                decisions = Decisions(connection, namespace, self._embedder)
                version, network = self._held.pop(namespace, (Version(), None))
                if version != (wanted := decisions.version()) and wanted.updates:
                    with (checkpoints := self.checkpoints(namespace)).held():
                        version, network = self._caught_up(decisions, checkpoints, (version, network), save)
            if network and wanted.updates:
                self._hold(namespace, version, network)
            yield network if wanted.updates else None

    @contextmanager
    def without_training(self, namespace: str, wanted: Version) -> Iterator[Reinforce]:
        """The network as last trained, for a request. Raises TimeoutError if it is busy or has to be rebuilt."""
        if not self._lock.acquire(timeout=_REQUEST_WAIT_SECONDS):
            raise TimeoutError
        try:
            version, network = self._held.get(namespace, (Version(), None))
            if network is None or version.generation != wanted.generation:
                with (checkpoints := self.checkpoints(namespace)).held(_REQUEST_WAIT_SECONDS):
                    stored = checkpoints.load()
                if not stored or stored["generation"] != wanted.generation:
                    raise TimeoutError
                network = Reinforce.restored(stored, self._settings.policy_rule)
                self._hold(namespace, Version(wanted.generation, network.updates), network)
            yield network
        finally:
            self._lock.release()

    def _hold(self, namespace: str, version: Version, network: Reinforce) -> None:
        self._held[namespace] = version, network
        if len(self._held) > _NAMESPACES_HELD:
            self._held.popitem(last=False)

    def _caught_up(self, decisions: Decisions, checkpoints: Checkpoints, held: Held, save: bool) -> Held:
        (version, network), rule, wanted = held, self._settings.policy_rule, decisions.version()
        if not (
            network
            and version.generation == wanted.generation
            and 0 < wanted.updates - version.updates <= _MOST_UNSAVED_UPDATES
        ):
            stored = checkpoints.load()
            usable = stored and stored["generation"] == wanted.generation and stored["updates"] <= wanted.updates
            network = Reinforce.restored(stored, rule) if stored and usable else None
        if network and wanted.updates - network.updates > RETRAINED:
            network = None
        behind = wanted.updates - network.updates if network else min(wanted.updates, RETRAINED)
        needed = behind + (REPLAYED if network and not network.history else 0)
        version, examples = decisions.latest_examples(max(needed, 1))
        if version != wanted:
            return self._caught_up(decisions, checkpoints, (Version(), None), save)
        if not examples:
            return version, None
        if network is None:
            network = Reinforce(len(examples[0].decisions[0].features), rule, self._settings.seed)
            network.updates, behind = version.updates - len(examples), len(examples)
        known = len(examples) - behind
        network.history.extend(examples[:known])
        for example in examples[known:]:
            network.update(example)
        last = self._saved
        if behind and save and not (last and last.is_recent(decisions.namespace, version)):
            checkpoints.save({"generation": version.generation, **network.state()})
            self._saved = _Saved(decisions.namespace, version, time.monotonic())
        return version, network

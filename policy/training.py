"""Keep a namespace's network up to date with the rewards in SQL, each exactly once, from any number of processes."""

import threading
import time
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from safetensors import SafetensorError

from evomagentic.backends.embeddings import Embedder
from evomagentic.backends.storage.home import Home
from evomagentic.core.settings import Settings
from evomagentic.policy.checkpoints import Checkpoints
from evomagentic.policy.decisions import Decisions, Version
from evomagentic.policy.reinforce import REPLAYED, Reinforce

RETRAINED = 2000
"""How many of the latest confirmed runs weights are trained on, when they have to be made again."""

Held = tuple[Version, Reinforce | None]

_SECONDS_IN_A_RUN, _UPDATES_IN_A_RUN = 1, 20
_NAMESPACES_HELD = 8
_MOST_INPUTS = 50_000
_UNSAVED, _UNSAVED_SECONDS = 10, 5


class _Saved(NamedTuple):
    namespace: str
    version: Version
    time: float

    def is_recent(self, namespace: str, now: Version) -> bool:
        """Saving takes ten times as long as an update, and whoever loads it makes the missing ones from SQL."""
        same = (namespace, now.generation) == (self.namespace, self.version.generation)
        return (
            same and now.updates - self.version.updates < _UNSAVED and time.monotonic() - self.time < _UNSAVED_SECONDS
        )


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
        """A state from elsewhere, if a network can be made of it. Else ValueError."""
        if not 0 < state["inputs"] <= _MOST_INPUTS:
            raise ValueError("its policy has no network of a usable size")
        try:
            return Reinforce.restored(state, self._settings.policy_rule).state()
        except (SafetensorError, TypeError, ValueError) as error:
            raise ValueError(f"its policy cannot be loaded ({error})") from error

    @contextmanager
    def network(self, namespace: str, save: bool = True, wait: bool = True) -> Iterator[Reinforce | None]:
        """None before the first confirmed run.

        Unless it is to `wait`, it raises TimeoutError where much training is due or under way.
        """
        seconds, most = (-1, RETRAINED) if wait else (_SECONDS_IN_A_RUN, _UPDATES_IN_A_RUN)
        if not self._lock.acquire(timeout=seconds):
            raise TimeoutError
        try:
            with self._home.engine.connect() as connection:
                decisions = Decisions(connection, namespace, self._embedder)
                version, network = self._held.pop(namespace, (Version(), None))
                if version != (wanted := decisions.version()) and wanted.updates:
                    with (checkpoints := self.checkpoints(namespace)).held(seconds):
                        version, network = self._caught_up(decisions, checkpoints, (version, network), save, most)
            if network and wanted.updates:
                self._held[namespace] = version, network
                if len(self._held) > _NAMESPACES_HELD:
                    self._held.popitem(last=False)
            yield network if wanted.updates else None
        finally:
            self._lock.release()

    def _caught_up(self, decisions: Decisions, checkpoints: Checkpoints, held: Held, save: bool, most: int) -> Held:
        (version, network), rule, wanted = held, self._settings.policy_rule, decisions.version()
        if not (
            network and version.generation == wanted.generation and 0 < wanted.updates - version.updates <= _UNSAVED
        ):
            stored = checkpoints.load()
            usable = stored and stored["generation"] == wanted.generation and stored["updates"] <= wanted.updates
            network = Reinforce.restored(stored, rule) if stored and usable else None
        if network and wanted.updates - network.updates > RETRAINED:
            network = None
        if (behind := wanted.updates - network.updates if network else min(wanted.updates, RETRAINED)) > most:
            raise TimeoutError
        needed = behind + (REPLAYED if network and not network.history else 0)
        version, lessons = decisions.latest_lessons(max(needed, 1))
        if version != wanted:
            return self._caught_up(decisions, checkpoints, (Version(), None), save, most)
        if not lessons:
            return version, None
        if network is None:
            network = Reinforce(len(lessons[0].decisions[0].features), rule, self._settings.seed)
            network.updates, behind = version.updates - len(lessons), len(lessons)
        known = len(lessons) - behind
        network.history.extend(lessons[:known])
        for lesson in lessons[known:]:
            network.update(lesson)
        last = self._saved
        if behind and save and not (last and last.is_recent(decisions.namespace, version)):
            checkpoints.save({"generation": version.generation, **network.state()})
            self._saved = _Saved(decisions.namespace, version, time.monotonic())
        return version, network

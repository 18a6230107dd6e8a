"""The last known standing rules, which a request gets whenever the database cannot say what they are.

They are kept in the process, and in a file in the home for a process that starts during an outage.
"""

import hashlib
import logging
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import NamedTuple

from pydantic import TypeAdapter
from sqlalchemy import bindparam, func, select

from evomagentic.backends.folders import write_whole
from evomagentic.backends.storage.database import Patience, repeatable
from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.tables import facts
from evomagentic.core.errors import EvomagenticError
from evomagentic.core.learner import Advice, Learner, Situation
from evomagentic.core.templates import render
from evomagentic.memory.facts import KnownFact
from evomagentic.memory.rules import in_force

FIRST_WAIT = 5
"""Seconds that the first request waits for the database, if neither the process nor the home has the rules cached."""

_OF_A_NAMESPACE = (facts.c.namespace == bindparam("namespace")) & facts.c.always
_RULES = select(facts).where(_OF_A_NAMESPACE).order_by(facts.c.event.desc())
_VERSION = select(func.count(), func.coalesce(func.sum(facts.c.event), 0)).where(_OF_A_NAMESPACE)
_JSON = TypeAdapter(list[KnownFact])


class _CachedRules(NamedTuple):
    version: tuple[int, ...]
    """The count of rules and the sum of their event numbers. Rules are never edited, so any change shows in these."""
    by_subject: dict[str | None, list[KnownFact]]
    saved: int | None
    """The cache file's modification time when this process last saw it. None if the file could not be written."""


class StandingRules(Learner):
    """Gives every role the standing rules, outside the budget. It is on whatever `learn` says."""

    name = "standing rules"

    def __init__(self, home: Home) -> None:
        self._home = home
        self._cached: dict[str, _CachedRules] = {}
        self._tried: set[str] = set()

    def recall(self, situation: Situation) -> Sequence[Advice]:
        if situation.query is not None:
            return []  # Whoever is searching has them already.
        by_subject, subject = self._latest(situation.store.namespace).by_subject, situation.store.subject
        own = [rule for key in {None, subject} for rule in by_subject.get(key, ())]
        if not (rules := in_force(sorted(own, key=lambda rule: -rule.event))):
            return []
        text = render("memory/prompts/rules", rules=rules)
        return [Advice(text=text, sources=tuple(rule.id for rule in rules), standing=True)]

    def _latest(self, namespace: str) -> _CachedRules:
        is_first = namespace not in self._tried and not self._file(namespace).exists() and Patience.current()
        try:
            with Patience(FIRST_WAIT) if is_first else nullcontext():
                return self.refreshed(namespace)
        except EvomagenticError as error:
            if (known := self._last_known(namespace)) is None:
                raise
            logging.getLogger("evomagentic").debug("The last known rules are used. %s", error)
            return known
        finally:
            self._tried.add(namespace)

    @repeatable
    def refreshed(self, namespace: str) -> _CachedRules:
        """Reload the rules if they have changed, and save the cache file. Code that changes rules calls this too."""
        known, given = self._cached.get(namespace), {"namespace": namespace}
        with self._home.engine.connect() as connection:
            version = tuple(map(int, connection.execute(_VERSION, given).one()))
            if known and known.version == version and known.saved is not None:
                return known
            rules = [KnownFact(**row) for row in connection.execute(_RULES, given).mappings()]
        saved, path, content = None, self._file(namespace), _JSON.dump_json(rules)
        with suppress(OSError):  # A full disk. It is tried again at the next request.
            if not path.exists() or path.read_bytes() != content:
                write_whole(path, content)
            saved = path.stat().st_mtime_ns
        self._cached[namespace] = _grouped(rules, saved)
        return self._cached[namespace]

    def _last_known(self, namespace: str) -> _CachedRules | None:
        """Get the cached rules, from the file if another process has written it since this one read it."""
        known, path = self._cached.get(namespace), self._file(namespace)
        with suppress(OSError, ValueError):
            saved = path.stat().st_mtime_ns
            if known is None or known.saved not in (None, saved):
                known = self._cached[namespace] = _grouped(_JSON.validate_json(path.read_bytes()), saved)
        return known

    def _file(self, namespace: str) -> Path:
        place = f"{self._home.database.name if self._home.shared else ''}/{namespace}"
        return self._home.path / "rules" / f"{hashlib.sha256(place.encode()).hexdigest()[:24]}.json"


def _grouped(rules: Sequence[KnownFact], saved: int | None) -> _CachedRules:
    by_subject: dict[str | None, list[KnownFact]] = {}
    for rule in rules:
        by_subject.setdefault(rule.subject, []).append(rule)
    return _CachedRules((len(rules), sum(rule.event for rule in rules)), by_subject, saved)

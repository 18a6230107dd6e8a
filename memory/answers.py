"""Confirmed answers help the next request.

Where answers come from a closed set, the model is told how the most similar requests were answered, whoever made them.
Elsewhere, a subject's own answers show the form that is wanted.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import ColumnElement, Row, select

from evomagentic.backends.index.search import Index
from evomagentic.backends.storage.tables import confirmed_runs
from evomagentic.core.closed_set import closed_set
from evomagentic.core.episode import FORMS, NEIGHBOURS
from evomagentic.core.learner import Advice, Situation
from evomagentic.core.redaction import redact
from evomagentic.core.similarity import SAME_KIND, Signature, similarity
from evomagentic.memory import confirmed
from evomagentic.memory.advice import TokenBudget, say
from evomagentic.memory.confirmed import ConfirmedRuns

_VOTERS, _CLOSE, _TEMPERATURE = 10, 0.4, 0.05
"""The nearest requests vote, each with the weight exp(closeness / temperature)."""
_RUNNER_UP = 0.25
"""An answer with less of the leader's weight is not mentioned, since a small model picks any that it is shown."""
_SET_FROM, _CHECKED_ON = 2000, 200
"""How many of the latest runs the set is found from, and how many of those the vote is checked on."""
_OWN_COMPARED = 40
_c = confirmed_runs.c


class _Set(NamedTuple):
    """A namespace's closed set, as it was when the namespace had `size` confirmed runs."""

    size: int
    shared: frozenset[str] = frozenset()
    """The answers that any subject may be shown."""
    useful: bool = False
    whole: bool = False
    """Every request had been embedded."""


class Answers:
    """One object serves all runs. It keeps each namespace's closed set until that has a tenth more runs."""

    def __init__(self, index: Index, examples: int) -> None:
        self._index = index
        self._examples = examples
        self._sets: dict[str, _Set] = {}

    def advice(self, situation: Situation, size: int, budget: TokenBudget) -> list[Advice]:
        """`size` is the number of confirmed runs in the namespace."""
        if not size or situation.inputs or confirmed.is_follow_up(situation.trace):
            return []
        store, request = situation.store, redact(situation.task.text)
        runs = ConfirmedRuns(store.connection, store.namespace)
        if votes := self.votes(runs, request, store.subject, size):
            text, source = say("neighbours", answers=votes), NEIGHBOURS
        elif corrected := _correction(runs, request, store.subject):
            text, source = say("corrected", answer=corrected), NEIGHBOURS
        else:
            text, source = self._form(runs, request, store.subject), FORMS
        return [Advice(text=text, sources=(source,))] if text and budget.fits(text) else []

    def prepare(self, runs: ConfirmedRuns, size: int) -> None:
        """Do now what the next request would otherwise wait for."""
        if self._set(runs, size, waits=True).useful:
            self._index.prepare(confirmed.shelf(runs.namespace))

    def votes(self, runs: ConfirmedRuns, request: str, subject: str | None, size: int) -> list[str]:
        """The answers of the most similar confirmed requests, the likeliest first. Empty without a closed set."""
        if not (known := self._set(runs, size)).useful:
            return []
        hits = self._index.nearest(confirmed.shelf(runs.namespace), runs.without_template(request), _VOTERS)
        near = {hit.key: math.exp(hit.closeness / _TEMPERATURE) for hit in hits if hit.closeness >= _CLOSE}
        weights = defaultdict[str, float](float)
        voters = select(_c.run_id, _c.subject, _c.answer).where(_c.run_id.in_(near), confirmed.not_its_key(request))
        for row in runs.connection.execute(voters):
            if row.answer in known.shared or row.subject == subject:
                weights[row.answer] += near[row.run_id]
        ranked = sorted(weights, key=lambda answer: (-weights[answer], answer))
        return [answer for answer in ranked if weights[answer] >= _RUNNER_UP * weights[ranked[0]]]

    def _set(self, runs: ConfirmedRuns, size: int, waits: bool = False) -> _Set:
        known = self._sets.get(runs.namespace)
        if known and known.size <= size <= min(1.1 * known.size, known.size + 500) and (known.whole or not waits):
            return known
        query = select(_c.run_id, _c.answer, _c.subject, _c.digest).filter_by(namespace=runs.namespace)
        rows = runs.connection.execute(query.order_by(_c.event.desc()).limit(_SET_FROM)).all()
        found, useful = closed_set(row[1:] for row in rows if row.answer), False
        if found.closed:
            if not (self._index.has_loaded() if waits else self._index.by_meaning()):
                return _Set(size)
            useful = self._vote_predicts(runs.namespace, {row.run_id: row for row in rows if row.answer}, waits)
        of_callers = any(row.subject for row in rows if row.answer)
        self._sets[runs.namespace] = _Set(size, found.answers if of_callers else frozenset(), useful, waits)
        return self._sets[runs.namespace]

    def _vote_predicts(self, namespace: str, rows: dict[str, Row[Any]], whole: bool) -> bool:
        """Whether similar requests do get the same answer. The letters of a quiz are a closed set too, and do not.

        Each of the latest requests is compared with its nearest other one. They have to agree in half the cases, and
        by three standard errors more often than two requests drawn at random.
        """
        copy = self._index.copy(confirmed.shelf(namespace), whole=whole)
        places = list({rows[key].digest: place for place, key in enumerate(copy.keys) if key in rows}.values())
        if len(places) < 2:
            return False
        answers, vectors = [rows[copy.keys[place]].answer for place in places], copy.vectors[places]
        checked = np.arange(len(places))[-_CHECKED_ON:]
        closeness = vectors[checked] @ vectors.T
        closeness[np.arange(len(checked)), checked] = -1
        agreed = np.mean([answers[a] == answers[b] for a, b in zip(checked, closeness.argmax(axis=1), strict=True)])
        chance = sum(count**2 for count in Counter(answers).values()) / len(answers) ** 2
        return bool(agreed >= max(0.5, chance + 3 * math.sqrt(chance * (1 - chance) / len(checked))))

    def _form(self, runs: ConfirmedRuns, request: str, subject: str | None) -> str:
        """Show the subject's own confirmed answers, if like requests have gone wrong in their form.

        A model that is shown bare answers stops working problems out. So runs in which its working was accepted count
        against showing them.
        """
        own = _own(request, subject)
        telling = _alike(runs.latest(_OWN_COMPARED, *own, _c.form != 0), request)
        if sum(row.form for row in telling) < 1:
            return ""
        examples = {row.answer: row for row in reversed(_alike(runs.latest(_OWN_COMPARED, *own), request) or telling)}
        shown = sorted(examples.values(), key=lambda row: -_likeness(row, request))[: self._examples]
        return say("forms", examples=[row.answer for row in shown])


def _own(request: str, subject: str | None) -> tuple[ColumnElement[bool], ...]:
    """The conditions for a confirmed answer that a subject may be shown with this request."""
    return _c.subject == subject, _c.form.is_not(None), confirmed.not_its_key(request)


def _correction(runs: ConfirmedRuns, request: str, subject: str | None) -> str | None:
    """The latest confirmed answer to this very request, if the subject has had a wrong one."""
    query = select(_c.good, _c.answer).where(_c.digest == confirmed.digest_of(request), *_own(request, subject))
    same = runs.connection.execute(query.where(_c.namespace + "" == runs.namespace).order_by(_c.event)).all()
    return str(same[-1].answer) if any(not row.good for row in same) else None


def _alike(rows: Sequence[Row[Any]], request: str) -> list[Row[Any]]:
    """Those that are similar, or that share a line of the request's template."""
    lines = set(confirmed.lines_of(request))
    return [row for row in rows if lines.intersection(row.lines) or _likeness(row, request) >= SAME_KIND]


def _likeness(row: Row[Any], request: str) -> float:
    return similarity(Signature.of(row.request), Signature.of(request))

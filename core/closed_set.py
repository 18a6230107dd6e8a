"""Notice that an agent picks its answers from a closed set, as it does in triage, routing and moderation.

An answer that several subjects got, for different requests, holds nobody's own words. So it may be shown or given to
anyone. `decision_of` reads a run's answer, and `closed_set` finds the answers that are in the set.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

from evomagentic.core.trace import Trace

T = TypeVar("T", bound=Hashable)

LONGEST_ANSWER = 2000

_PEOPLE = 3
_UNKNOWN_PEOPLE = 5
"""How many threads or anonymous runs must share an answer. It is more than `_PEOPLE`, as they may be one person's."""
_UNKNOWN = ("thread_id=", "run=")
_CLOSED_SHARE = 0.5


class Decision(NamedTuple):
    """A reply, a structured output or one tool call, in a form that is equal when they mean the same."""

    text: str
    """The reply, or the JSON of the output or of the call's arguments."""
    tool: str = ""

    @classmethod
    def of_reply(cls, reply: str, structured: bool = False) -> "Decision":
        """Normalise a reply: surrounding space is dropped, and so are the layout and key order of a structured one."""
        try:
            return cls(_json(json.loads(reply)) if structured else reply.strip())
        except (ValueError, RecursionError):
            return cls(reply.strip())

    def __str__(self) -> str:
        return f"{self.tool}({self.text})" if self.tool else self.text


def decision_of(trace: Trace) -> Decision | None:
    """What a run decided: its tool call if it made exactly one, or its reply if it made none. Otherwise None."""
    if len(trace.calls) > 1 or any(call.status != "ok" for call in trace.calls):
        return None
    if trace.calls:
        decision = Decision(_json(trace.calls[0].args), trace.calls[0].name)
    else:
        decision = Decision.of_reply(trace.reply, trace.output_schema is not None)
    return decision if 0 < len(decision.text) <= LONGEST_ANSWER else None


@dataclass(frozen=True)
class ClosedSet(Generic[T]):
    answers: frozenset[T]
    """The answers that several subjects got."""
    share: float
    """The share of runs that gave one of them."""

    @property
    def closed(self) -> bool:
        """Whether most runs pick from the set, and it has more than one answer to pick."""
        return len(self.answers) > 1 and self.share >= _CLOSED_SHARE


def closed_set(runs: Iterable[tuple[T | None, str | None, Hashable]]) -> ClosedSet[T]:
    """Find the answers that several subjects got.

    Args:
        runs: For each run, its answer (None if it has none that could be in a set), its subject, and its request or
            a digest of it. Copies of a request count once. The operator's runs (subject None) count as one subject's,
            unless there are no others: then each counts alone, and the set is for the operator only.
    """
    runs = list(runs)
    alone = all(subject is None for _, subject, _ in runs)
    subjects, requests = defaultdict[T, set[str | None]](set), defaultdict[T, set[Hashable]](set)
    for answer, subject, request in runs:
        if answer is not None:
            subjects[answer].add(subject)
            requests[answer].add(request)

    def several(answer: T) -> bool:
        people = sum(not (subject or "").startswith(_UNKNOWN) for subject in subjects[answer])
        needed = _PEOPLE if alone or people >= _PEOPLE else _UNKNOWN_PEOPLE
        return len(requests[answer]) >= needed and (alone or len(subjects[answer]) >= needed)

    answers, counts = frozenset(filter(several, subjects)), Counter(answer for answer, _, _ in runs)
    return ClosedSet(answers, sum(counts[answer] for answer in answers) / max(len(runs), 1))


def _json(value: Any) -> str:
    return json.dumps(value, sort_keys=True, ensure_ascii=False, default=str)

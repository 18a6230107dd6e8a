"""Build the calls that the agent could make next from the conversation's values, and describe each by features."""

import heapq
import json
import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import permutations, product
from typing import Any, NamedTuple

from pydantic import BaseModel

from evomagentic.core.trace import Trace, TracedMessage
from evomagentic.skills.read_ahead import values
from evomagentic.skills.read_ahead.linear import WORD, Features, Weights, digest, probability, score
from evomagentic.skills.read_ahead.replay import call_key
from evomagentic.skills.read_ahead.values import Mention, Spelling, Text, arguments_of, as_json, outcome_of, words_of

_FIRST_TURNS, _LAST_TURNS = 2, 8
"""Values are taken only from the first and last turns, so that a step's time does not grow with the conversation."""
_MOST_CALLS, _UNLIKELY = 12, -4.0


class Copying(BaseModel, frozen=True):
    """Where the agent's arguments come from."""

    sources: dict[int, list[tuple[str, str, Spelling]]] = {}
    """Maps the digest of a mention's source to each tool and argument that it may fill, and the spelling there.

    Each prefix of a source of several words is listed too, with an empty list, so that a search can stop early.
    """
    origins: dict[int, int] = {}
    """Maps the digest of a text's origin to the most consecutive words that are copied from such a text."""
    options: dict[str, dict[str, list[str]]] = {}
    """By tool and argument: the values from its schema, as JSON."""
    weights: Weights = {}
    """The weights that rank the mentions that could fill an argument."""


class Filling(NamedTuple):
    """A mention used as the value of one tool argument. `value` is JSON."""

    tool: str
    argument: str
    value: str
    mention: Mention


class Candidate(NamedTuple):
    tool: str
    args: dict[str, Any]
    key: str
    features: Features
    kind: frozenset[int]
    """The digests of where its values come from, and of whether the tool and this very call were used before."""


class Reader:
    """Finds and ranks the values in a text. The latest texts are cached, so that a step reads only what is new."""

    def __init__(self, copying: Copying) -> None:
        self.copying = copying
        self.ranked = lru_cache(maxsize=2048)(self._ranked)

    def fillings(self, text: Text) -> Iterator[tuple[Filling, Features]]:
        sources, most = self.copying.sources, self.copying.origins[digest(text.origin)]
        asked = words_of(text.setting) if text.origin == values.USER and len(text.text) < 40 else ()
        for mention in values.mentions(text, lambda _, source: digest(source) in sources, most):
            uses = sources[digest(mention.source)]
            names = ["", *mention.features(), f"in {len(text.text).bit_length()}"] if uses else []
            for tool, argument, spelling in uses:
                if (value := spelling.of(mention.text)) is not None:
                    slot, how = (
                        f"{tool} {argument} ",
                        f"{mention.source} {spelling.case} {len(value) - len(mention.text)}",
                    )
                    features = {slot + name: 1.0 for name in (*names, how)}
                    features |= {f"{slot}asked {WORD}{word}": len(asked) ** -0.5 for word in asked}
                    yield Filling(tool, argument, value, mention), features

    def _ranked(self, text: Text) -> list[tuple[Filling, float]]:
        scored = ((filling, score(self.copying.weights, features)) for filling, features in self.fillings(text))
        return heapq.nlargest(60, (one for one in scored if one[1] > _UNLIKELY), key=lambda one: one[1])


@dataclass
class _Value:
    """One possible value of an argument, as JSON, with every place where the conversation mentions it."""

    value: str
    logit: float = _UNLIKELY
    place: int = -1
    """The number of the latest message that has it."""
    mentions: list[Mention] = field(default_factory=list)
    records: set[tuple[int, str]] = field(default_factory=set)
    origins: set[str] = field(default_factory=set)

    def precedes(self, other: "_Value") -> bool:
        """Whether the other value's words come right after its own, as a surname does."""
        return any(a.near[3:5] == b.near[1:3] != () for a in self.mentions[-2:] for b in other.mentions[-2:])

    def affinity(self, other: "_Value") -> float:
        return (
            -2.0 if self.value == other.value and self.mentions else float(not self.records.isdisjoint(other.records))
        )


def texts_of(
    trace: Trace, messages: Sequence[TracedMessage], skipped: Collection[int] = ()
) -> Iterator[tuple[int, Text]]:
    """Yield each text that an argument could be copied from, with the index of its message."""
    yield from ((0, Text(values.INSTRUCTIONS, text)) for text in trace.instructions)
    yield from ((0, Text(values.CONTEXT + name, values.as_text(value))) for name, value in trace.context.items())
    days = [trace.time.date().isoformat(), *(day for text in trace.instructions for day in _dates_in(text))]
    for place, message in enumerate(messages):
        if message.role == "user" and place not in skipped:
            yield place, Text(values.USER, message.text, messages[place - 1].text[-200:] if place else "")
            yield from (
                (place, Text(clock, message.text, day)) for clock, day in zip(values.CLOCKS, days, strict=False)
            )
        elif place not in skipped:
            yield from (
                (place, Text(call.name, values.result_of(call))) for call in message.calls if call.status == "ok"
            )


_dates_in = lru_cache(maxsize=64)(values.ISO_DATE.findall)


class Moment:
    """A conversation just before a model call. `reads` are the tools that are declared read-only."""

    def __init__(self, trace: Trace, messages: Sequence[TracedMessage], reads: Collection[str], reader: Reader) -> None:
        self._copying, self._messages = reader.copying, messages
        self._starts = starts = [place for place, message in enumerate(messages) if message.role == "user"]
        self._calls = [(place, call) for place, message in enumerate(messages) for call in message.calls]
        self._written = max((at for at, call in self._calls if not (call.read_only or call.name in reads)), default=-1)
        self.outcomes = {one for _, call in self._calls for one in outcome_of(call)}
        self.tokens = (sum(map(len, trace.instructions)) + sum(map(size_of, messages))) / 4
        skipped = range(starts[_FIRST_TURNS], starts[-_LAST_TURNS]) if len(starts) > _FIRST_TURNS + _LAST_TURNS else ()
        self._said = [messages[place].text[:2000].casefold() for place in starts if place not in skipped]
        self._earlier, self._request = "\n".join(self._said[:-1]), self._said[-1]
        self._asked = messages[starts[-1] - 1].text[-2000:].casefold() if starts[-1] else ""
        self._values: dict[tuple[str, str], dict[str, _Value]] = defaultdict(dict)
        self._told: set[str] = set()
        for place, text in texts_of(trace, messages, skipped):
            for filling, logit in reader.ranked(text) if digest(text.origin) in reader.copying.origins else ():
                known = self._values[filling.tool, filling.argument]
                value = known.get(filling.value) or known.setdefault(filling.value, _Value(filling.value))
                value.logit, value.place = max(value.logit, logit), place
                value.mentions.append(filling.mention)
                value.records.add((place, filling.mention.record))
                value.origins.add(filling.mention.source.partition(" ")[0])
                self._told |= (
                    {f"{filling.tool} {filling.argument}"} if text.origin == values.USER and logit > 0 else set()
                )

    def has_failed(self, tool: str) -> bool:
        """Whether the tool's latest call in this conversation ended in an error, or was refused."""
        return next((call.status != "ok" for _, call in reversed(self._calls) if call.name == tool), False)

    def features(self, tool: str) -> Features:
        """Return the features that predict whether the tool is called at all, whatever its arguments."""
        own = [place for place, call in self._calls if call.name == tool]
        outcomes = [outcome_of(call) for call in self._messages[-1].calls]
        last, start = outcomes[-1][0] if outcomes else "request", self._starts[-1]
        names = ["", f"after {last}", f"used {min(len(own), 3)} {bool(own) and own[-1] > start}"]
        names += [f"used {bool(own)} after {last}", f"turn {min(len(self._starts), 6)}"]
        names += [f"written {self._written >= 0} {self._written > start}"]
        names += {f"done {call.name}" for _, call in self._calls}
        names += [f"told {slot}" for slot in self._told]
        features = dict.fromkeys(names, 1.0) | {f"after {one}": 0.5 for outcome in outcomes for one in outcome[1:]}
        features |= _bag("request", self._request, 1) | _bag("asked", self._asked[-200:], 0.5)
        features |= _bag("earlier", self._earlier[-600:], 0.5)
        features |= {f"said {WORD}{word}": 0.25 for text in self._said[-4:] for word in words_of(text)}
        return {f"{tool} {name}": value for name, value in features.items()}

    def candidates(self, tool: str, signatures: Sequence[Sequence[str]]) -> Iterator[Candidate]:
        """Yield the likeliest calls for each set of argument names, except calls whose result is still fresh."""
        own = [(place, call) for place, call in self._calls if call.name == tool]
        made = {call_key(tool, call.args): place for place, call in own[-40:]}
        given = [{name: as_json(value) for name, value in arguments_of(call.args)} for _, call in own[-8:]]
        ranked = {name: self._ranked(tool, name) for signature in signatures for name in signature}
        for signature in signatures:
            found: list[Candidate] = []
            for chosen in self._combinations([ranked[name] for name in signature]):
                named = dict(zip(signature, chosen, strict=True))
                args = _nested({name: json.loads(one.value) for name, one in named.items()})
                place = made.get(key := call_key(tool, args))
                if place is None or place < max(self._written, self._starts[-1]):
                    again = "new" if place is None else "stale" if place < self._written else "repeated"
                    kind = {f"{name} {origin}" for name, value in named.items() for origin in value.origins}
                    kind |= {again, f"used {bool(own)}", " ".join(signature)}
                    features = self._described(tool, named, ranked, given, again) | {f"rank {min(len(found), 3)}": 1.0}
                    found.append(Candidate(tool, args, key, features, frozenset(map(digest, kind))))
                if len(found) == (_MOST_CALLS if len(signature) == 1 else _MOST_CALLS // 3):
                    break
            named_ones = [any(name.startswith("named request") for name in one.features) for one in found]
            for one, is_named in zip(found, named_ones, strict=True):
                one.features.update({f"of {len(found).bit_length()}": 1.0, "passed over": any(named_ones) - is_named})
                one.features.update({f"{tool} {name}": value for name, value in one.features.items()})
                yield one

    def _ranked(self, tool: str, argument: str) -> list[_Value]:
        known = self._values[tool, argument]
        for option in self._copying.options.get(tool, {}).get(argument, ()):
            known.setdefault(option, _Value(option, 0.0)).origins.add(values.SCHEMA)
        return sorted(known.values(), key=self._merit, reverse=True)

    def _combinations(self, choices: Sequence[Sequence[_Value]]) -> list[tuple[_Value, ...]]:
        """Choose each argument's value by beam search, favouring values from one record, and not one value twice."""
        beam: list[tuple[float, tuple[_Value, ...]]] = [(0.0, ())]
        for ranked in choices:
            longer = (
                (merit + self._merit(one) + sum(map(one.affinity, chosen)), (*chosen, one))
                for (merit, chosen), one in product(beam[:8], ranked[: 3 * _MOST_CALLS])
            )
            beam = heapq.nlargest(3 * _MOST_CALLS, longer, key=lambda found: found[0])
        return [chosen for _, chosen in beam]

    def _merit(self, value: _Value) -> float:
        return value.logit - self._age(value.place) / 2

    def _age(self, place: int) -> int:
        """Return how many turns ago a message was, up to four."""
        return sum(start > place for start in self._starts[-4:])

    def _described(
        self,
        tool: str,
        chosen: Mapping[str, _Value],
        ranked: Mapping[str, Sequence[_Value]],
        given: Sequence[Mapping[str, str]],
        again: str,
    ) -> Features:
        newest = max((value.place for value in chosen.values()), default=-1)
        fresh = "now" if newest == len(self._messages) - 1 else self._age(newest)
        names = [f"with {' '.join(chosen)}", again, f"{again} {fresh}", f"fresh {fresh} {bool(given)}"]
        features = {"weakest": min((value.logit for value in chosen.values()), default=0.0) * 0.3}
        if len(chosen) > 1:
            names.append(f"together {bool(set.intersection(*(value.records for value in chosen.values())))}")
            names.append(f"distinct {len({value.value for value in chosen.values()}) == len(chosen)}")
            pairs = permutations(chosen.items(), 2)
            names += [f"{name} before {then}" for (name, one), (then, other) in pairs if one.precedes(other)]
            features["all"] = 2 * math.prod(probability(value.logit) for value in chosen.values())
        for name, others in ranked.items():
            if (value := chosen.get(name)) is None:
                features[f"without {name}"] = max((probability(o.logit) for o in others if o.mentions), default=0.0)
                names += [f"drops {name}"] if given and name in given[-1] else []
                continue
            uses = [call.get(name) == value.value for call in given]
            told = f"{tool} {name}" in self._told
            names += [f"{name} from {origin}" for origin in value.origins]
            names += [
                f"{name} used {any(uses)} {any(uses[-1:])}",
                f"{name} age {self._age(value.place)} {value.place < 0}",
            ]
            names += [f"{name} told {told} {values.USER in value.origins}", f"{name} best {value is others[0]}"]
            names += self._named(value)
            features[f"{name} chance"] = probability(value.logit)
            if values.SCHEMA in value.origins:
                option = f"{name} is {digest(value.value)}"
                features |= {option: 1.0} | _bag(option, self._request, 2)
        return features | {name: 0.5 if WORD in name else 1.0 for name in names}

    def _named(self, value: _Value) -> Iterator[str]:
        """Yield features for who has mentioned the value, or another field of its record, and the words around that."""
        labels = {label for mention in value.mentions[-4:] for label in mention.labels}
        for key, label in (("", value.value.strip('"').casefold()), *labels):
            words = [word for word in words_of(label) if len(word.encode()) > 3] if key else ()
            for who, text in (("request", self._request), ("earlier", self._earlier), ("asked", self._asked)):
                if len(label.encode()) > 2 and label in text:
                    before, _, after = text.rpartition(label)
                    near = (*words_of(before[-40:])[-4:], *words_of(after[:30])[:2]) if who != "asked" else ()
                    yield from (f"named {who} {key}", f"named {key}", *(f"by {WORD}{word}" for word in near))
                elif any(word in text for word in words):
                    yield f"named {who} {key} in part"


def size_of(message: TracedMessage) -> int:
    """The characters that a message adds to every later prompt."""
    return len(message.text) + sum(len(call.result) + len(str(call.args)) for call in message.calls)


def _bag(name: str, text: str, weight: float) -> Features:
    words = words_of(text)
    return {f"{name} {WORD}{word}": weight / len(words) ** 0.5 for word in words}


def _nested(flat: Mapping[str, Any]) -> dict[str, Any]:
    args: dict[str, Any] = {}
    for path, value in flat.items():
        *parents, name = path.split("\t")
        holder = args
        for parent in parents:
            holder = holder.setdefault(parent, {})
        holder[name] = value
    return args

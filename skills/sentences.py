"""Split instructions into sentences, and find the parts that may differ: the clock, and users' names and ids."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from difflib import SequenceMatcher
from functools import lru_cache
from typing import NamedTuple

from evomagentic.core.trace import Trace
from evomagentic.skills.induction.mentions import NUMERIC_DATE_READINGS, Mention, date_of, mentions_in, tokens
from evomagentic.skills.induction.runs import digest

Pattern = tuple[str | int, ...]
"""A sentence that varies: the digest of each fixed word, and for each gap the most words that it may have."""

_MOST_FORMS, _LONGEST_GAP = 3, 6
_FEW, _MANY, _MOSTLY = 3, 10, 0.8
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[。\uff01\uff1f])|\n")
_NOW = "\N{CLOCK FACE ONE OCLOCK}"


class Form(NamedTuple):
    """A stored sentence: its digests with and without the clock, or else its pattern."""

    keys: tuple[str, ...] = ()
    pattern: Pattern = ()

    @property
    def varies(self) -> bool:
        return bool(self.pattern) or len(self.keys) > 1


class Sentence(NamedTuple):
    text: str
    key: str
    """The digest of its text."""
    timeless: str
    """Its text with one mark in place of the present date and time."""

    def form(self, patterns: Sequence[Pattern]) -> Form:
        varying = (Form(pattern=pattern) for pattern in patterns)
        return next(filter(self.fits, varying), Form(keys=tuple(sorted({self.key, _key(self.timeless)}))))

    def masked(self, form: Form) -> str:
        """Its text with `{...}` for each part that the form lets differ."""
        words = (word if _key(word) in form.pattern else _NOW for word in _words(self.timeless))
        return re.sub(f"{_NOW}(?: {_NOW})*", "{...}", " ".join(words) if form.pattern else self.timeless)

    def fits(self, form: Form) -> bool:
        if form.keys:
            return self.key in form.keys or _key(self.timeless) in form.keys
        words, places = [*map(_key, _words(self.timeless))], {0}
        for part in form.pattern:
            if isinstance(part, int):
                places = {place + length for place in places for length in range(1, part + 1)}
            else:
                places = {place + 1 for place in places if words[place : place + 1] == [part]}
        return len(words) in places


def sentences_of(trace: Trace) -> tuple[Sentence, ...]:
    return _sentences(trace.instructions, trace.time.replace(second=0, microsecond=0))


@lru_cache(maxsize=256)
def _sentences(instructions: tuple[str, ...], now: datetime) -> tuple[Sentence, ...]:
    return tuple(Sentence(text, _key(text), _timeless(text, now)) for part in instructions for text in _split(part))


@lru_cache(maxsize=256)
def _split(text: str) -> list[str]:
    return [sentence for part in _SENTENCE_END.split(text) if (sentence := " ".join(part.split()))]


@lru_cache(maxsize=8192)
def _key(text: str) -> str:
    return digest(text)


@lru_cache(maxsize=8192)
def _words(sentence: str) -> tuple[str, ...]:
    return tuple(sentence[start:end] for start, end in tokens(sentence))


@lru_cache(maxsize=8192)
def _clock_mentions(sentence: str) -> list[Mention]:
    """Its dates with digits, its weekdays and its times of day, the last first."""
    signs = {"date": r"\d", "weekday": "", "time": ":"}
    found = (one for one in mentions_in(sentence) if one.kind in signs)
    return sorted(
        (one for one in found if re.search(signs[one.kind], sentence[one.start : one.end])), key=lambda one: -one.start
    )


def _timeless(sentence: str, now: datetime) -> str:
    """Mask a date of the present with the weekday and the time beside it, or else today's weekday or this minute."""
    mentions = _clock_mentions(sentence)
    present = [one for one in mentions if _is_now(one.kind, sentence[one.start : one.end], now)]
    is_dated = any(one.kind == "date" for one in present)
    for one in (one for one in mentions if one in present or (is_dated and one.kind != "date")):
        sentence = sentence[: one.start] + _NOW + re.sub(r"^\.\d+", "", sentence[one.end :])
    return sentence


def _is_now(kind: str, text: str, now: datetime) -> bool:
    """The user's time zone may be up to a day from the server's, in steps of half an hour."""
    if kind == "time":
        return (now.minute - int(text.split(":")[1][:2])) % 30 <= 1
    for reading in ("next week",) if kind == "weekday" else (*NUMERIC_DATE_READINGS, "this year"):
        with suppress(ValueError):
            days = (date_of(text, reading, now.date()) - now.date()).days
            if days == 7 if kind == "weekday" else abs(days) <= 1:
                return True
    return False


def patterns_in(traces: Sequence[Trace]) -> list[Pattern]:
    """Find the sentences that differ from user to user, by comparing those at one place in prompts of one length."""
    users: dict[tuple[int, int], dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for trace in traces:
        for place, one in enumerate(told := sentences_of(trace)):
            users[len(told), place][one.timeless].add(trace.subject or trace.run_id)
    patterns = (
        pattern
        for seen in users.values()
        if len(seen) >= _FEW
        for common, members in _forms(list(seen))
        for pattern in _with_gaps(common, members, len(set().union(*(seen[text] for text in members))))
    )
    return list(dict.fromkeys(patterns))


def _forms(sentences: Sequence[str]) -> list[tuple[tuple[str, ...], list[str]]]:
    """Group sentences that share a good part of their words, and give those words. Free text has no such groups."""
    forms: list[tuple[tuple[str, ...], list[str]]] = []
    for sentence in sentences:
        words = _words(sentence)
        for number, (common, members) in enumerate(forms):
            blocks = SequenceMatcher(None, common, words, autojunk=False).get_matching_blocks()
            shared = tuple(word for block in blocks for word in common[block.a : block.a + block.size])
            if any(map(str.isalnum, shared)) and len(shared) * 3 >= len(words):
                forms[number] = shared, [*members, sentence]
                break
        else:
            forms.append((words, [sentence]))
        if len(forms) > _MOST_FORMS:
            return []
    return forms


def _with_gaps(common: Sequence[str], members: Sequence[str], users: int) -> list[Pattern]:
    """Leave a gap where nearly every user had a short value of their own. A role or a plan repeats, and stays."""
    fillings = [_fillings(common, _words(sentence)) for sentence in members]
    gaps = {}
    for place, values in enumerate(map(set, zip(*fillings, strict=True))):
        names = sum(len(value) == 1 or not any(map(_is_prose, value)) for value in values)
        varies = len(values) >= _MANY or len(values) >= max(_FEW, _MOSTLY * users)
        if varies and names >= _MOSTLY * len(values) and (longest := max(map(len, values))) <= _LONGEST_GAP:
            gaps[place] = longest
    patterns = []
    for filling in fillings if gaps else ():
        parts: list[str | int] = []
        for place, value in enumerate(filling):
            parts += [gaps[place]] if place in gaps and value else map(_key, value)
            parts += map(_key, common[place : place + 1])
        patterns.append(tuple(parts))
    return patterns


def _fillings(common: Sequence[str], words: tuple[str, ...]) -> list[tuple[str, ...]]:
    """The words before each of the common ones, and after the last."""
    found, start = [], 0
    for word in common:
        found.append(words[start : (end := words.index(word, start))])
        start = end + 1
    return [*found, words[start:]]


def _is_prose(word: str) -> bool:
    return word.isalpha() and word.islower()

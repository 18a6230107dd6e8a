"""Whether a newer fact takes the place of an older one.

Facts that are close in meaning may both hold ("North includes Scotland", "South includes Wales"), so closeness does not
decide. Two statements clash when they give a value to the same thing. That is read off their English words, and in
doubt both are kept: a prompt gives the newer first, and says that it holds where they disagree.
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from evomagentic.backends.embeddings import Embedder
from evomagentic.memory.facts import KnownFact

_SAME_WORD, _SAME_KIND = 0.65, 0.5

_LINKS = frozenset(["is", "are", "in", "as", "on", "at", "to"])
_FILLERS = _LINKS | frozenset(
    """a about actually all also always an and any be been but by can change changed correction did do does each every
    for from going had has have how i if instead it its longer me moved much many must my never no not now of one or our
    please s should so sorry t than that the their them then there these they this those update us use was we were what
    when where which who will with would you your don doesn isn aren forward anymore""".split()  # noqa: SIM905
)
_MONTH = re.compile(r"\b(january|february|march|april|may|june|july|august|september|october|november|december)\b")
_WEEKDAY = re.compile(r"(mon|tues|wednes|thurs|fri|satur|sun)day")
_NUMBER = re.compile(r"^\d")
_NEGATION = re.compile(r"\b(?:not|never|no longer)\b|n['\u2019]t\b", re.IGNORECASE)


class _Statement(NamedTuple):
    topic: dict[str, str]
    """Stems, with their words."""
    link: str
    value: list[str]


def successor(fact: KnownFact, others: Sequence[KnownFact], embedder: Embedder) -> KnownFact | None:
    """The fact that stands in this one's place, of `others`, which are the latest first.

    One that has expired stands for nothing, an end user's cannot displace the operator's, and a subject's own is not
    displaced by the namespace's.
    """
    for other in others:
        if other.event <= fact.event:
            break
        able = not other.expired and other.confirmed >= fact.confirmed and other.shared <= fact.shared
        if able and clash(fact.text, other.text, embedder):
            return successor(other, others, embedder) or other
    return None


def clash(older: str, newer: str, embedder: Embedder) -> bool:
    """Each sentence of the older has to be answered, or something that it says would be lost."""
    return all(any(_clash(a, b, embedder) for b in _sentences(newer)) for a in _sentences(older))


def _clash(older: str, newer: str, embedder: Embedder) -> bool:
    if key_words(older) == key_words(newer):
        return True  # It is said again, or denied.
    a, b = _statement(older), _statement(newer)
    if not a or not b or _NEGATION.search(older):
        return False
    return _same_topic(a.topic, b.topic, embedder) and _same_kind(a, b, embedder)


def _same_topic(a: dict[str, str], b: dict[str, str], embedder: Embedder) -> bool:
    only_a, only_b = [a[stem] for stem in a.keys() - b.keys()], [b[stem] for stem in b.keys() - a.keys()]
    if len(only_a) == len(only_b) == 1 and len(a) > 2:
        # "Starts" and "begins" are one word. "North" and "South" are as close, but are names.
        common = all(word.isalpha() and word.islower() for word in only_a + only_b)
        return common and _closeness(only_a[0], only_b[0], embedder) >= _SAME_WORD
    return not only_a and not only_b


def _same_kind(a: _Statement, b: _Statement, embedder: Embedder) -> bool:
    """Amounts can be in euros and in thousands at once, and a shop can be shut on two days."""
    values = [" ".join(statement.value).casefold() for statement in (a, b)]
    if any(_WEEKDAY.search(value) for value in values):
        return False
    for kind in (_MONTH, _NUMBER):
        if any(found := [kind.search(value) for value in values]):
            return all(found)
    if any(statement.value[-1][0].isupper() for statement in (a, b)):
        return a.link == b.link == "is" and all(statement.value[-1][0].isupper() for statement in (a, b))
    return _closeness(values[0], values[1], embedder) >= _SAME_KIND


def _closeness(a: str, b: str, embedder: Embedder) -> float:
    vectors = embedder.embed([a, b])
    return float(vectors[0] @ vectors[1])


def _sentences(text: str) -> list[str]:
    return [part for part in re.split(r"(?<=[.!?;])\s+|\n", text) if key_words(part)] or [text]


@lru_cache(maxsize=4096)
def key_words(text: str) -> frozenset[str]:
    """The stems of the words that carry its meaning."""
    return frozenset(map(_stem, _meant(_words(text))))


@lru_cache(maxsize=4096)
def _statement(sentence: str) -> _Statement | None:
    """Split at the last word that links a topic to a value. A closing "not April" is left out."""
    words = _words(re.split(r", (?:and )?not | instead of | rather than ", sentence)[0])
    link = max((place for place, word in enumerate(words) if word in _LINKS), default=0)
    topic, value = _meant(words[:link]), _meant(words[link:])
    return _Statement({_stem(word): word for word in topic}, words[link], value) if topic and value else None


def _meant(words: list[str]) -> list[str]:
    """`US` and `IT` are names."""
    return [word for word in words if word.casefold() not in _FILLERS or (word.isupper() and len(word) > 1)]


def _words(text: str) -> list[str]:
    return re.findall(r"\d+(?:[.,:]\d+)*\w*|\w+", text)


def _stem(word: str) -> str:
    return re.sub(r"(?<=\w{3})(?:ing|ed|es|e|s)$", "", word.casefold())

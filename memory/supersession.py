"""Whether a newer fact takes the place of an older one.

Facts that are close in meaning may both hold ("North includes Scotland", "South includes Wales"), so closeness does not
decide. Two statements clash when they give a value to the same thing. That is read off their English words, and in
doubt both are kept: a prompt gives the newer first, and says that it holds where they disagree.
"""

import re
from calendar import day_name, month_name
from collections.abc import Sequence
from functools import lru_cache

from evomagentic.backends.embeddings import Embedder
from evomagentic.memory.facts import KnownFact

_SAME_WORD = 0.65

_LINKS = frozenset(["is", "are", "in", "as", "on", "at", "to"])
_FILLERS = _LINKS | frozenset(
    """a about actually all also always an and any be been but by can change changed correction did do does each every
    for from going had has have how i if instead it its longer me moved much many must my never no not now of one or our
    please s should so sorry t than that the their them then there these they this those update us use was we were what
    when where which who will with would you your don doesn isn aren forward anymore""".split()  # noqa: SIM905
)
_DATES = frozenset(name.casefold() for name in [*month_name[1:], *day_name])
_NEGATION = re.compile(r"\b(?:not|never|no longer)\b|n['\u2019]t\b", re.IGNORECASE)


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
    a, b = _topic(older), _topic(newer)
    if not a or not b or _NEGATION.search(older):
        return False
    only_a, only_b = a.keys() - b.keys(), b.keys() - a.keys()
    if len(only_a) == len(only_b) == 1 and len(a) > 2:
        words = a[only_a.pop()], b[only_b.pop()]
        # "Starts" and "begins" are one word. "North" and "South" are as close, but are names.
        if all(word.isalpha() and word.islower() for word in words):
            vectors = embedder.embed(words)
            return float(vectors[0] @ vectors[1]) >= _SAME_WORD
        return False
    return not only_a and not only_b


def _sentences(text: str) -> list[str]:
    return [part for part in re.split(r"(?<=[.!?;])\s+|\n", text) if key_words(part)] or [text]


@lru_cache(maxsize=4096)
def key_words(text: str) -> frozenset[str]:
    """The stems of the words that carry its meaning."""
    return frozenset(_stem(word) for word in _words(text) if word.casefold() not in _FILLERS)


@lru_cache(maxsize=4096)
def _topic(sentence: str) -> dict[str, str]:
    """What a sentence gives a value to, as stems with their words. Empty if it gives none."""
    words = _words(
        re.sub(r",? (?:and )?(?:not|instead of|rather than) [^,;.]*\W*$", "", sentence)
        if "," in sentence or "instead" in sentence
        else sentence
    )
    links = [place for place, word in enumerate(words) if word.casefold() in _LINKS]
    values = [place for place, word in enumerate(words) if word[0].isdigit() or word.casefold() in _DATES]
    if values:
        # In "the 2024 budget is 5 million", the year is part of the topic.
        first = links[0] if links and links[0] < values[-1] else 0
        words = [word for place, word in enumerate(words) if place < first or place not in values]
    else:
        words = words[: links[-1]] if links else []
    kept = {_stem(word): word for word in words if word.casefold() not in _FILLERS}
    return kept if len(kept) > 1 or {"is", "are"} & set(_words(sentence)) else {}


def _words(text: str) -> list[str]:
    return re.findall(r"\d+(?:[.,:]\d+)*\w*|\w+", text)


def _stem(word: str) -> str:
    return re.sub(r"(?<=\w{3})(?:ing|ed|es|e|s)$", "", word.casefold())

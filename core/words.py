"""Compare texts by their words, in any language and with no model."""

import math
import re
import unicodedata
from collections import Counter
from functools import lru_cache

# Scripts without spaces go by characters.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+")
_SYLLABIC = re.compile(f"[{_UNSPACED}\\uac00-\\ud7a3]")
_RUN = re.compile(rf"[{_UNSPACED}\uac00-\ud7a3]+|[^\W_{_UNSPACED}\uac00-\ud7a3]+")
_LONGEST_COMPARED = 4000
_CAMEL_CASE = re.compile(r"(?<=[a-z])(?=[A-Z])")

STOP_WORDS = frozenset(
    """a about actually all also always am an and any anymore are aren as at be been but by can could d did do does
    doesn don each every for from going had has have hello hi how i if in instead is isn it its just ll longer m many me
    much must my never no not now of on one or our please re s should so sorry t than thank thanks that the their them
    then there these they this those to us use ve was we were what when where which who will with would you
    your""".split()  # noqa: SIM905
)


def words(text: str) -> list[str]:
    """The words of a text or of code, in lower case: `lookUp_order` is three."""
    return _WORD.findall(_CAMEL_CASE.sub(" ", text).casefold())


def _key_words(text: str) -> frozenset[str]:
    """The stems of a text's words, except English stop words, which reveal nothing about a person."""
    return frozenset(_stem(word) for word in words(text) if word not in STOP_WORDS)


def stems(text: str) -> frozenset[str]:
    """A text's words without their endings, as `borrowed_words` gives them."""
    return frozenset(map(_stem, words(text)))


def word_overlap(a: str, b: str) -> float:
    """How much of their words two texts share, from 0 to 1. "Refund" and "refunded" count as mostly the same."""
    first, second = _pieces(a[:_LONGEST_COMPARED]), _pieces(b[:_LONGEST_COMPARED])
    return len(first & second) / math.sqrt(max(len(first) * len(second), 1))


def overlaps(query: str, texts: tuple[str, ...]) -> list[float]:
    """The `word_overlap` of a query with each text, weighted by inverse document frequency."""
    (weights, sizes), asked = _weighed(texts), _pieces(query[:_LONGEST_COMPARED])
    own = math.sqrt(sum(weights.get(piece, 1) for piece in asked)) or 1
    return [sum(weights[p] for p in asked & pieces) / (own * size) for pieces, size in sizes]


@lru_cache(maxsize=16)
def _weighed(texts: tuple[str, ...]) -> tuple[dict[str, float], list[tuple[frozenset[str], float]]]:
    """Return each n-gram's squared inverse document frequency (1 for the rarest), and each text's n-grams and norm."""
    each = [_pieces(text) for text in texts]
    counts, most = Counter(piece for pieces in each for piece in pieces), len(texts) + 1
    weights = {piece: (math.log(most / count) / math.log(most)) ** 2 for piece, count in counts.items()}
    return weights, [(pieces, math.sqrt(sum(weights[piece] for piece in pieces)) or 1) for pieces in each]


@lru_cache(maxsize=2048)
def _pieces(text: str) -> frozenset[str]:
    """A text's character n-grams: 4 letters within a word, or 2 in scripts where each character is a syllable."""
    found = set[str]()
    for run in _RUN.findall(unicodedata.normalize("NFKC", _CAMEL_CASE.sub(" ", text)).casefold()):
        padded, width = (run, 2) if _SYLLABIC.match(run) else (f" {run} ", 4)
        found.update(padded[start : start + width] for start in range(max(len(padded) - width + 1, 1)))
    return frozenset(found)


def borrowed_words(text: str, source: str) -> frozenset[str]:
    """The key words of a source that a text repeats, as whole words or inside longer ones."""
    own = _key_words(text)
    run_together = " ".join(own)
    return frozenset(word for word in _key_words(source) if word in own or (len(word) > 4 and word in run_together))


def _stem(word: str) -> str:
    return re.sub(r"(?<=\w{3})(?:ing|ed|es|e|s)$", "", word)

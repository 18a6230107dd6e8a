"""Compare texts by their words, with no model. The lists of words are English."""

import re

# Scripts without spaces go by characters.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+")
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


def key_words(text: str) -> frozenset[str]:
    """The stems of the words that carry a text's meaning."""
    return frozenset(_stem(word) for word in words(text) if word not in STOP_WORDS)


def word_overlap(a: str, b: str) -> float:
    """The cosine of two texts' key words, from 0 to 1."""
    first, second = key_words(a), key_words(b)
    return len(first & second) / float(max(len(first) * len(second), 1) ** 0.5)


def borrowed_words(text: str, source: str) -> frozenset[str]:
    """The key words of a source that a text repeats, as whole words or inside longer ones."""
    own = key_words(text)
    run_together = " ".join(own)
    return frozenset(word for word in key_words(source) if word in own or (len(word) > 4 and word in run_together))


def _stem(word: str) -> str:
    return re.sub(r"(?<=\w{3})(?:ing|ed|es|e|s)$", "", word)

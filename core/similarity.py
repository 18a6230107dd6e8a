"""How alike two requests are, in any language. Task types, recall and `evolve` all use this one measure.

Meaning alone confuses a kind of task with its topic: two stories about apples are close, and two lists of words to sort
are not. So the wording and the layout of the files count too, and numbers do not.
"""

import hashlib
import itertools
import re
from functools import cached_property

from pydantic import BaseModel

from evomagentic.core.words import word_overlap

SAME_KIND = 0.47
"""The similarity at which two tasks count as related. Tuned for all-MiniLM-L6-v2 by `benchmarks/retrieval.py`."""

_MEANING, _WORDING, _OPENING, _FILES = 0.55, 0.35, 0.2, 0.3
_OPENING_WORDS = 14
_HEAD, _TAIL = 1600, 800

# Scripts without spaces go by characters.
_WORD = re.compile(r"[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]|[^\W\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]+|[^\w\s]")


class Signature(BaseModel, frozen=True):
    """The parts of a task that `similarity` compares, with every number replaced by 0."""

    text: str
    layout: tuple[str, ...] = ()
    """The words in its files' names and first lines."""

    @classmethod
    def of(cls, text: str, inputs: tuple[str, ...] = ()) -> "Signature":
        short = text if len(text) <= _HEAD + _TAIL else f"{text[:_HEAD]} {text[-_TAIL:]}"
        layout = re.findall(r"[^\W_]+", without_numbers(" ".join(inputs)).casefold())
        return cls(text=without_numbers(short), layout=tuple(sorted(set(layout))))

    @property
    def new_type(self) -> str:
        """An id for a type that starts with this task. Two workers that meet it at once agree on it."""
        return f"t{hashlib.sha256(self.model_dump_json().encode()).hexdigest()[:9]}"

    @cached_property
    def words(self) -> list[str]:
        return _WORD.findall(self.text.casefold())

    @cached_property
    def pairs(self) -> set[tuple[str, str]]:
        return set(itertools.pairwise([*self.words, ""]))


def without_numbers(text: str) -> str:
    return re.sub(r"\d+(?:[.,]\d+)*", "0", text)


def wording(a: Signature, b: Signature) -> float:
    """The overlap of two texts' word bigrams, from 0 to 1."""
    return len(a.pairs & b.pairs) / float(max(len(a.pairs) * len(b.pairs), 1) ** 0.5)


def similarity(a: Signature, b: Signature, closeness: float | None = None) -> float:
    """Score two tasks, about 1 if equal. `closeness` is their embeddings' cosine. By default, word overlap is used."""
    closeness = word_overlap(a.text, b.text) if closeness is None else closeness
    opening = sum(
        1 for _ in itertools.takewhile(lambda p: p[0] == p[1], zip(a.words[:_OPENING_WORDS], b.words, strict=False))
    )
    either = {*a.layout, *b.layout}
    files = len(set(a.layout) & set(b.layout)) / len(either) - 0.5 if either else 0
    return _MEANING * closeness + _WORDING * wording(a, b) + _OPENING * opening / _OPENING_WORDS + _FILES * files

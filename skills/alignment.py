"""Compare the texts of several tasks, and make a parameter of each part in which they differ."""

import builtins
import keyword
import re
from collections.abc import Callable, Sequence
from difflib import SequenceMatcher
from itertools import pairwise

from evomagentic.skills.skill import FILES, Arguments, Parameter
from evomagentic.skills.wording import TOKEN

_LONGEST, _MOST_SLOTS = 4000, 8
_PROSE = frozenset("are by do for from how in is many much of on please that the to was what which with".split())  # noqa: SIM905
_OF_A_FORMULA = re.compile(r"[\d.]+|[-+*/()\[\]]")

Span = tuple[int, int]
Aligned = tuple[tuple[Parameter, ...], list[Arguments]]


def align(texts: Sequence[str]) -> Aligned | None:
    """The parameters, and each text's arguments. None unless the texts are one wording with different values."""
    if any(len(text) > _LONGEST for text in texts):
        return None
    # Two lists may share items by chance, which would pass for wording. Then only the texts' ends are compared.
    return _aligned(texts, _places) or _aligned(texts, _ends)


def _aligned(texts: Sequence[str], locate: Callable[[list[str], list[str]], dict[int, int]]) -> Aligned | None:
    tokens = [list(TOKEN.finditer(text)) for text in texts]
    words = [[token[0] for token in found] for found in tokens]
    # For each text, where the first one's tokens stand in it. Two more anchors stand before and after it.
    places = [{-1: -1, len(words[0]): len(other)} | locate(words[0], other) for other in words]
    anchors = sorted(set.intersection(*(set(found) for found in places)))
    slots = _widened(_joined(_gaps(anchors, places), words[0]), anchors, places, words)
    if len(slots) > _MOST_SLOTS:
        return None
    parameters: list[Parameter] = []
    values: list[list[str]] = []
    for left, right in slots:
        spans = [found[place[left] + 1 : place[right]] for found, place in zip(tokens, places, strict=True)]
        if not all(spans):
            return None
        values.append([text[span[0].start() : span[-1].end()] for text, span in zip(texts, spans, strict=True)])
        quoted = left >= 0 and words[0][left] in "\"'`:\u201c"
        if not quoted and any(_PROSE.intersection(value.casefold().split()) for value in values[-1]):
            return None
        parameters.append(_parameter(words[0][: left + 1], values[-1], parameters))
    arguments = [
        {p.name: p.read(slot[n]) for p, slot in zip(parameters, values, strict=True)} for n in range(len(texts))
    ]
    fixed = [word for n, word in enumerate(words[0]) if not any(left < n < right for left, right in slots)]
    return (tuple(parameters), arguments) if fixed else None


def _places(first: list[str], other: list[str]) -> dict[int, int]:
    blocks = SequenceMatcher(None, first, other, autojunk=False).get_matching_blocks()
    return {a + n: b + n for a, b, size in blocks for n in range(size)}


def _ends(first: list[str], other: list[str]) -> dict[int, int]:
    """Match up only the words that the two texts start and end with."""
    head = _shared(first, other)
    tail = _shared(first[head:][::-1], other[head:][::-1])
    return {n: n for n in range(head)} | {len(first) - n: len(other) - n for n in range(1, tail + 1)}


def _shared(a: list[str], b: list[str]) -> int:
    return next((n for n, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))


def _gaps(anchors: list[int], places: list[dict[int, int]]) -> list[Span]:
    return [(left, right) for left, right in pairwise(anchors) if any(at[right] - at[left] > 1 for at in places)]


def _joined(gaps: list[Span], words: list[str]) -> list[Span]:
    """Join gaps that have no word between them, since two formulas share brackets and digits by chance."""
    slots: list[Span] = []
    for left, right in gaps:
        if slots and not any(re.search(r"[^\W\d]|[.?!:=]$", word) for word in words[slots[-1][1] : left + 1]):
            left = slots.pop()[0]
        slots.append((left, right))
    return slots


def _widened(slots: list[Span], anchors: list[int], places: list[dict[int, int]], words: list[list[str]]) -> list[Span]:
    """Extend a formula's gap over the brackets and numbers next to it that all the texts happened to share."""
    widened = []
    for left, right in slots:
        inside = [text[place[left] + 1 : place[right]] for text, place in zip(words, places, strict=True)]
        if all(_OF_A_FORMULA.fullmatch(word) for value in inside for word in value) and max(map(len, inside)) > 2:
            while left - 1 in anchors and _OF_A_FORMULA.fullmatch(words[0][left]):
                left -= 1
            while right + 1 in anchors and _OF_A_FORMULA.fullmatch(words[0][right]) and words[0][right] != ".":
                right += 1
        widened.append((left, right))
    return widened


def _parameter(before: list[str], values: list[str], earlier: list[Parameter]) -> Parameter:
    number = r"-?(?:0|[1-9]\d{0,2}(?:,\d{3})+|[1-9]\d*)"
    whole, real = (all(re.fullmatch(number + ending, value) for value in values) for ending in ("", r"(\.\d+)?"))
    formula = not real and all(
        re.fullmatch(r"[-+*/()\d. ]+", value) and re.search(r"[(*+]| [-/] ", value) for value in values
    )
    nouns = [
        word.lower() for word in before[-3:] if re.fullmatch("[A-Za-z]{3,30}", word) and word.lower() not in _PROSE
    ]
    name = "expression" if formula else nouns[-1] if nouns else "value"
    if not formula and max(len(value.split()) for value in values) > 3:
        name = "words" if any(re.search(r"[^\W\d]", value) for value in values) else "numbers"
    if keyword.iskeyword(name) or hasattr(builtins, name) or name in (FILES, "solve", "arithmetic", "printed"):
        name = f"given_{name}"
    count = sum(re.fullmatch(rf"{name}(_\d)?", other.name) is not None for other in earlier)
    return Parameter(
        name=f"{name}_{count + 1}" if count else name, type="integer" if whole else "number" if real else "string"
    )

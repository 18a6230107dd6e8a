"""Whether two requests ask for the same thing to be done.

A task type is too coarse for that: "Refund order 7" and "Where is order 7?" are close in meaning, and only one of them
should hear of `refund`. So this goes by words, and by whether each is asked about, ruled out or asked for. It knows
English; in another language it sees only question marks, and so asks for nearly the same words.
"""

import re
from collections.abc import Collection, Iterable

from evomagentic.core.words import STOP_WORDS, words

Intent = frozenset[str]
"""A request's words without its values. One in a question starts with `?`, and one that is negated with `!`."""

_LONGEST_REQUEST, _MOST_WORDS = 2000, 80
_SENTENCE = re.compile(r"[^.!?\n。\uff01\uff1f؟]+[?\uff1f؟]?")
_CLAUSE = re.compile(r"[,;:()—]| - |\b(?:but|so|and|because)\b", re.IGNORECASE)
_VALUE = re.compile(r"\S*[\d@]\S*|(?<=[\w,] )[A-Z][^\W\dA-Z]+|\"[^\"]*\"")
_POLITE = re.compile(r"\b(?:can|could|would|will) (?:you|u)\b|\bplease\b", re.IGNORECASE)
_QUESTION = re.compile(r"\W*(?:what|where|when|which|who|why|how|is|are|was|were|has|does|did)\b", re.IGNORECASE)
_INQUIRY = re.compile(r"\b(?:tell|show|check|know|explain|status|whether|if|wonder\w*|policy)\b", re.IGNORECASE)
_NEGATION = re.compile(r"\b(?:not|no|never|without|dont|instead of|rather than)\b|n['\u2019]t\b", re.IGNORECASE)


def intent_of(request: str) -> Intent:
    found: dict[str, None] = {}
    for sentence in _SENTENCE.findall(_VALUE.sub(_blank, request[:_LONGEST_REQUEST])):
        question = sentence[-1] in "?\uff1f؟" and not _POLITE.search(sentence)
        for clause in _CLAUSE.split(sentence):
            asks = question or _QUESTION.match(clause) or _INQUIRY.search(clause)
            mark = "?" if asks else "!" if _NEGATION.search(clause) else ""
            found |= dict.fromkeys(mark + word for word in _content(clause))
    return frozenset(list(found)[:_MOST_WORDS])


def cues(intent: Intent, tools: Iterable[str], other_names: Iterable[str] = ()) -> Intent:
    """The words with which a request named what some tools do.

    A word of `other_names`, such as the tools' arguments, or of several tools, says what they act on and is no cue.
    """
    names = [set(_content(name)) for name in set(tools)]
    things = {word for name in other_names for word in _content(name)}
    actions = {word for name in names for word in name if sum(word in other for other in names) == 1} - things
    return frozenset(word for word in intent if word.lstrip("?!") in actions)


def asks_the_same(request: Intent, earlier: Intent, named: Intent, others: Collection[Intent] = ()) -> bool:
    """Whether what was done for an earlier request suits this one.

    Args:
        named: The earlier request's `cues`.
        others: More requests that were dealt with in the same way. They show which of its words were incidental.
    """
    # Once the action is named, it matters less how the things round it are spoken of.
    shared = _unmarked(request) & _unmarked(earlier) if named else request & earlier
    if not named <= request or 2 * len(shared) <= min(len(request), len(earlier)):
        return False
    if named or _only_asks(earlier):
        return True
    # Any word that this request lacks may have been the one that called for the action.
    essential = [earlier & other for other in others if other != earlier and 2 * len(earlier & other) > len(earlier)]
    return earlier <= request or any(common <= request for common in essential)


def _unmarked(intent: Intent) -> Intent:
    return frozenset(word.lstrip("?!") for word in intent)


def _only_asks(intent: Intent) -> bool:
    return all(word.startswith("?") for word in intent)


def _blank(value: re.Match[str]) -> str:
    """A value may end its sentence or its clause."""
    return value[0][-1] if value[0][-1] in ".,;:!?" else " "


def _content(text: str) -> list[str]:
    """Plurals count as singulars. "Refunded" stays apart from "refund": it reports, and does not ask."""
    kept = (word for word in words(text) if word not in STOP_WORDS or word in ("where", "when", "who"))
    return [re.sub(r"(?<=\w\w[^su])s$", "", word) for word in kept]

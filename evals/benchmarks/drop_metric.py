"""DROP's official exact match and F1, over answers of one or more spans."""

import re
import string
from collections.abc import Sequence

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


def compare(given: Sequence[str], key: Sequence[str]) -> tuple[bool, float]:
    """Exact match, and the mean F1 under the best pairing of spans."""
    ours, theirs = [_tokens(span) for span in given], [_tokens(span) for span in key]
    exact = set(ours) == set(theirs) and len(ours) == len(theirs)
    shorter, longer = sorted((len(ours), len(theirs)))
    scores = [[_f1(set(span), set(wanted)) for wanted in theirs] for span in ours]
    if len(ours) == shorter:
        scores = [list(column) for column in zip(*scores, strict=True)]
    return exact, round(_best_pairing(scores) / longer, 2)


def _best_pairing(scores: list[list[float]]) -> float:
    """The greatest sum that takes at most one score from each row and column. Keys have few spans."""
    best = {0: 0.0}
    for row in scores:
        for used, total in list(best.items()):
            for column, score in enumerate(row):
                if score and not used >> column & 1:
                    best[used | 1 << column] = max(best.get(used | 1 << column, 0), total + score)
    return max(best.values())


def _f1(given: set[str], wanted: set[str]) -> float:
    numbers = {token for token in wanted if _number(token)}
    if numbers and not numbers & given:
        return 0.0
    return 2 * len(given & wanted) / (len(given) + len(wanted)) if given or wanted else 1.0


def _tokens(span: str) -> tuple[str, ...]:
    words = (_number(word) or word.translate(_NO_PUNCTUATION) for word in re.split(r"[\s-]", span.lower()))
    return tuple(_number(word) or word for word in words if word not in ("", "a", "an", "the"))


def _number(word: str) -> str | None:
    try:
        return str(float(word))
    except ValueError:
        return None

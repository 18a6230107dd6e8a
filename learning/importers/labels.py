"""Tell which of a source's feedback says that a run was right or wrong."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from evomagentic.core.episode import Outcome, Source

_VERDICT_KEYS = frozenset({"correct", "correctness", "is_correct", "accuracy", "good", "success", "passed"})
_RATING_KEYS = frozenset({"user_score", "user_feedback", "user_rating", "thumbs", "thumbs_up", "thumbs_up_down"})
_WORDS = {
    **dict.fromkeys(("correct", "good", "true", "yes", "pass", "passed", "up", "positive"), True),
    **dict.fromkeys(("incorrect", "wrong", "bad", "false", "no", "fail", "failed", "down", "negative"), False),
}

Score = float | str


class Labels:
    """Reads feedback as labels. Only a key that is known to mean right or wrong counts: `toxicity` is 1 when bad.

    Args:
        feedback: The feedback of every span in the source.
        key: The one key to trust, in place of the known ones.
    """

    def __init__(self, feedback: Iterable[Mapping[str, Score]], key: str | None) -> None:
        scores: dict[str, list[Score]] = defaultdict(list)
        for given_once in feedback:
            for name, score in given_once.items():
                scores[name].append(score)
        # On a scale of 1 to 5, a 1 is bad.
        scaled = {name for name, given in scores.items() if any(isinstance(s, int | float) and s > 1 for s in given)}
        self._sources = {name: source for name in scores.keys() - scaled if (source := _source(name, key))}
        self.unused = Counter({name: len(given) for name, given in scores.items() if name not in self._sources})

    def outcome(self, feedback: Mapping[str, Score]) -> Outcome | None:
        """The label in one trace's feedback. None if it has no verdict, or several that differ."""
        for source in ("feedback", "rating"):
            verdicts = {_verdict(score) for name, score in feedback.items() if self._sources.get(name) == source}
            if verdicts:
                good = verdicts.pop() if len(verdicts) == 1 else None
                return None if good is None else Outcome(good=good, source=source)
        return None


def _source(name: str, trusted: str | None) -> Source | None:
    plain = name.lower().replace("-", "_").replace(" ", "_")
    if name == trusted or (trusted is None and plain in _VERDICT_KEYS):
        return "feedback"
    return "rating" if plain in _RATING_KEYS else None


def _verdict(score: Score) -> bool | None:
    if isinstance(score, str):
        return _WORDS.get(score.lower())
    return True if score == 1 else False if score in (0, -1) else None

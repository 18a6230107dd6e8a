"""Which task types an iteration practises."""

from collections.abc import Mapping

from evomagentic.memory.knowledge.items import MASTERED

TYPES_AT_ONCE = 3


def choose(
    mastery: Mapping[str, float | None], last_chosen: Mapping[str, int], count: int = TYPES_AT_ONCE
) -> list[str]:
    """Choose the failing type that has waited longest, and then the weakest. An untried type counts as failing.

    Among N types, one that keeps failing is therefore chosen at least once in any N consecutive iterations: each
    iteration that passes it over serves a type that had waited longer, and that type moves behind it.
    """
    waiting = sorted(mastery, key=lambda name: last_chosen.get(name, -1))
    oldest = [name for name in waiting if (mastery[name] or 0) < MASTERED][:1]
    weakest = sorted((name for name in waiting if name not in oldest), key=lambda name: mastery[name] or 0)
    return [*oldest, *weakest][:count]

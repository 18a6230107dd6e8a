"""Which task types an iteration practises."""

from collections.abc import Mapping

from evomagentic.memory.knowledge.items import MASTERED

TYPES_AT_ONCE = 3


def choose(
    mastery: Mapping[str, float | None], last_chosen: Mapping[str, int], count: int = TYPES_AT_ONCE
) -> list[str]:
    """The failing type that has waited longest, and then the weakest. One that was never tried counts as failing.

    So among N types, one that keeps failing is chosen at least once in any N iterations in a row: in each that passes
    it over, a type that had waited longer is served, and goes behind it.
    """
    waiting = sorted(mastery, key=lambda name: last_chosen.get(name, -1))
    oldest = [name for name in waiting if (mastery[name] or 0) < MASTERED][:1]
    weakest = sorted((name for name in waiting if name not in oldest), key=lambda name: mastery[name] or 0)
    return [*oldest, *weakest][:count]

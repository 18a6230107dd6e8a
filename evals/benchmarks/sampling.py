"""Draw a seeded sample that keeps to a benchmark's shares of hard and easy tasks."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from random import Random

from evomagentic.evals.benchmarks.protocol import Example


def draw(examples: Sequence[Example], shares: Mapping[str, float], count: int, random: Random) -> list[Example]:
    """Draw `count` examples in an order whose mix of strata does not drift.

    While no stratum runs out, every beginning of the order keeps to the shares, and a larger draw extends a smaller.
    """
    strata: dict[str, list[Example]] = defaultdict(list)
    others: list[Example] = []
    for example in random.sample(examples, len(examples)):
        (strata[example.stratum] if example.stratum in shares else others).append(example)

    # Each stratum's examples fall due at even intervals, from a random start.
    due: list[tuple[float, Example]] = []
    first_gap = float("inf")
    for stratum, members in sorted(strata.items()):
        start = random.random()
        due += [((start + place) / shares[stratum], example) for place, example in enumerate(members)]
        first_gap = min(first_gap, (start + len(members)) / shares[stratum])
    due.sort(key=lambda entry: entry[0])

    drawn = ([example for _, example in due] + others)[:count]
    if count > sum(time < first_gap for time, _ in due):
        # The stand-ins for an exhausted stratum would all come last, and look like a trend in a learning curve.
        random.shuffle(drawn)
    return drawn

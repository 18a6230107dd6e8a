"""An ordered, seeded sample of tasks from one benchmark or several. A longer one starts with the shorter one."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from random import Random

from evomagentic.backends.sandbox.protocol import Sandbox
from evomagentic.core.errors import InputError
from evomagentic.core.task import Task
from evomagentic.evals.benchmarks.protocol import Benchmark, Environment, Example, Grade, RecordedRun
from evomagentic.evals.benchmarks.registry import resolve


@dataclass(frozen=True)
class Stream:
    """The tasks of one repeat, and the way to prepare and grade each."""

    examples: list[Example]
    held_out: list[Example]
    benchmarks: dict[str, Benchmark]
    """The benchmark of each example, keyed by `Example.benchmark`."""

    def environment(self) -> Environment | None:
        """A new environment, if the stream's benchmark has tools."""
        found = [one for benchmark in set(self.benchmarks.values()) if (one := benchmark.environment())]
        if found and len(set(self.benchmarks.values())) > 1:
            raise InputError(
                "A benchmark with tools of its own cannot be part of a mix. Evaluate it alone, or add --each."
            )
        return next(iter(found), None)

    @cached_property
    def recorded(self) -> list[RecordedRun]:
        return [run for benchmark in dict.fromkeys(self.benchmarks.values()) for run in benchmark.recorded()]

    def prepare(self, example: Example, folder: Path) -> Task:
        """Make what a run needs in the fresh `folder`. The key is in neither the task nor the folder."""
        folder.mkdir(parents=True, exist_ok=True)
        return self.benchmarks[example.benchmark].prepare(example, folder.resolve())

    def grade(self, example: Example, answer: str, task: Task, sandbox: Sandbox) -> Grade:
        return self.benchmarks[example.benchmark].grade(example, answer, task, sandbox)

    def save(self, example: Example, task: Task, answer: str, folder: Path, model: str) -> None:
        """Keep what an official harness needs, in the folder of one condition and repeat."""
        self.benchmarks[example.benchmark].save(example, task, answer, folder, model)


def load_stream(spec: str, data: Path | None, n: int | None, seed: int, held_out: int = 0) -> Stream:
    """Draw `n` tasks and `held_out` more. The parts of a mix take turns. Without `n`, draw all that is not held out."""
    if (n is not None and n < 1) or held_out < 0:
        raise InputError("The number of tasks must be at least 1, and the number held out at least 0.")
    parts = resolve(spec, data.expanduser() if data else None, seed)
    total = None if n is None else n + held_out
    pools = {
        name: benchmark.load(None if total is None else _turns(total, place, len(parts)))
        for place, (name, benchmark) in enumerate(parts.items())
    }
    _refuse_repeats(spec, [example for pool in pools.values() for example in pool])
    if total is None:
        total = len(parts) * min(map(len, pools.values()))
        if held_out >= total:
            raise InputError(f"{spec} has {total} tasks, too few to hold out {held_out}. Hold out fewer.")

    samples = []
    for place, (name, pool) in enumerate(pools.items()):
        count = _turns(total, place, len(parts))
        if count > len(pool):
            raise InputError(
                f"{name} has {len(pool)} tasks, but {count} are needed for {total - held_out} tasks "
                f"and {held_out} held out. Ask for fewer."
            )
        part = parts[name]
        # Not seeded by `name`, which for a user's file is a path that may move.
        random = Random(f"{seed}/{part.name}/{part.subset}")
        samples.append(pool if part.generated else _draw(pool, part.shares(pool), count, random))
    order = [samples[position % len(parts)][position // len(parts)] for position in range(total)]
    benchmarks = {example.benchmark: parts[name] for name, pool in pools.items() for example in pool}
    return Stream(order[: total - held_out], order[total - held_out :], benchmarks)


def _turns(total: int, place: int, parts: int) -> int:
    """How many of `total` tasks fall to the part at `place`, when `parts` parts take turns."""
    return len(range(place, total, parts))


def _refuse_repeats(spec: str, examples: list[Example]) -> None:
    counts = Counter(f"{example.benchmark}/{example.id}" for example in examples)
    if repeated := next((name for name, count in counts.items() if count > 1), None):
        raise InputError(
            f"{spec} holds the task {repeated} more than once. "
            "Name each part of a mix once, and give --data one copy of each benchmark."
        )


def _draw(examples: Sequence[Example], shares: Mapping[str, float], count: int, random: Random) -> list[Example]:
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
        # Once a stratum runs out, its replacements would all come last, and look like a trend in a learning curve.
        random.shuffle(drawn)
    return drawn

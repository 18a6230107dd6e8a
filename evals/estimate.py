"""What an evaluation may cost, from the length of its tasks alone. No model is asked."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from evomagentic.backends.models.client import Client
from evomagentic.core.usage import Usage, total
from evomagentic.evals.benchmarks.stream import Stream


class _Run(NamedTuple):
    calls: int
    input_tokens: int
    """For each call, besides the task's text."""
    output_tokens: int


# Assumed low and high runs. For the team, they are one step with short replies, and five steps with long ones.
_ONE_CALL = _Run(1, 0, 100), _Run(1, 2000, 1000)
_TEAM = _Run(4, 250, 100), _Run(12, 3000, 1000)
_WITH_TOOLS = _Run(2, 800, 20), _Run(30, 5000, 300)
_IN_A_REPOSITORY = _Run(15, 4000, 150), _Run(80, 20_000, 500)


def estimate(streams: Collection[Stream], conditions: Collection[str], client: Client) -> tuple[Usage, Usage]:
    """Return a low and a high estimate. Neither assumes any saving from the cache or from learning."""
    low, high = (total(usage for one in streams for usage in _usages(one, conditions, client, end)) for end in (0, 1))
    return low, high


def _usages(stream: Stream, conditions: Collection[str], client: Client, end: int) -> Iterator[Usage]:
    """The usage of each task under each condition. `end` is 0 for the low estimate, and 1 for the high one."""
    alone, usual = (_WITH_TOOLS[0], _WITH_TOOLS) if stream.environment() else (_ONE_CALL[0], _TEAM)
    for example in (*stream.examples, *stream.held_out):
        team = _IN_A_REPOSITORY if example.benchmark.startswith("swebench") else usual
        ends = dict.fromkeys(("bare", "program"), _ONE_CALL)
        ends |= dict.fromkeys(("default", "create-agent"), (alone, team[1]))
        for run in (ends.get(name, team)[end] for name in conditions if name != "skills-only"):
            one = client.usage_of(run.input_tokens + len(example.text) // 4, run.output_tokens)
            yield total([one] * run.calls)

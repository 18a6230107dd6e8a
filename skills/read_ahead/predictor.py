"""Choose the reads to make now: those that the agent is about to make, and whose saving outweighs their tokens."""

from collections.abc import Collection, Iterator, Mapping
from functools import cached_property
from typing import Any

from pydantic import BaseModel

from evomagentic.core.learner import PlannedCall
from evomagentic.core.tool_spec import ToolSpec
from evomagentic.core.trace import BY_READ_AHEAD, Trace
from evomagentic.skills.read_ahead.candidates import Copying, Moment, Reader
from evomagentic.skills.read_ahead.linear import Weights, digest, probability, score
from evomagentic.skills.read_ahead.replay import messages_of

_LEAST_NOW, _LEAST_EVER = 0.35, 0.65
"""A read needs at least these probabilities of being wanted in this turn and in any turn, however cheap it is."""
_EARLY_PROMPTS = 1.5
"""How many more prompts carry a result that is read in an earlier turn than the agent would have."""
_MOST_READS, _MOST_STEPS = 24, 6
"""The most reads, and the most batches of reads, in one turn."""


class Habits(BaseModel, frozen=True):
    """How the agent uses one read-only tool."""

    signatures: list[list[str]]
    """The sets of argument names that the agent passes."""
    after: list[set[int]]
    """Sets of hashed outcomes that came before the agent's first call of the tool. A read needs all of any one set."""
    kinds: list[set[int]] = []
    """The `Candidate.kind`s of the agent's calls. A call of another kind has no evidence, and is never made."""
    results: set[int]
    """The hashed kinds of result that the tool usually returns."""
    most: int
    """The 95th percentile of the number of calls in one turn."""
    tokens: float
    """The mean number of tokens that a call and its result add to the prompt."""
    later_prompts: float
    """The mean number of model calls that follow a call in its conversation."""
    share: float
    """The fraction of a model call that one read saves: a half if the agent sends two calls at once."""


class Predictor(BaseModel, frozen=True):
    """The trained model. Its only text is names and options from the tools' schemas, and affixes such as `#`."""

    copying: Copying = Copying()
    habits: dict[str, Habits] = {}
    overhead: float = 0
    """The tokens of a prompt besides its messages, such as the tools' schemas, where the provider has counted them."""
    now: Weights = {}
    """Weights for the probability that the agent makes a call in this turn, before its next write."""
    ever: Weights = {}
    """Weights for the probability that it makes the call in any turn, before its next write."""

    @cached_property
    def reader(self) -> Reader:
        return Reader(self.copying)

    def reads(self, trace: Trace, allowed: Collection[str]) -> list[PlannedCall]:
        """The calls of the `allowed` tools to make side by side before the model is asked, the likeliest first."""
        made = [call for call in trace.calls if call.agent == BY_READ_AHEAD]
        if len({call.step for call in made}) >= _MOST_STEPS:
            return []
        found = sorted(self._paying(trace, allowed), key=lambda one: -one[0])
        return [call for _, call in found[: max(0, _MOST_READS - len(made))]]

    def _paying(self, trace: Trace, allowed: Collection[str]) -> Iterator[tuple[float, PlannedCall]]:
        reads = {tool.name: tool for tool in trace.tools if tool.read_only}
        moment = Moment(trace, [*trace.history, *messages_of(trace)], reads, self.reader)
        outcomes = set(map(digest, moment.outcomes))
        for name, habits in self.habits.items():
            in_order = any(needed <= outcomes for needed in habits.after)
            if not (name in allowed and name in reads and in_order) or moment.has_failed(name):
                continue
            found = moment.candidates(name, habits.signatures)
            calls = [call for call in found if any(kind <= call.kind for kind in habits.kinds)]
            shared = moment.features(name) if calls else {}
            base = score(self.now, shared)
            chances = [probability(base + score(self.now, call.features)) for call in calls]
            rivalry = max(1, sum(chances) / habits.most)  # Rival readings of one request cannot all be wanted.
            for call, chance in zip(calls, chances, strict=True):
                if (now := chance / rivalry) < _LEAST_NOW:
                    continue
                ever = max(now, probability(score(self.ever, shared | call.features)) / rivalry)
                gain = now * habits.share * (self.overhead + moment.tokens)
                cost = habits.tokens * ((1 - ever) * habits.later_prompts + (ever - now) * _EARLY_PROMPTS)
                if ever >= _LEAST_EVER and gain > cost and fits(call.args, reads[name]):
                    yield now, PlannedCall(name=name, args=call.args)


def schemas_of(schema: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Return the schema of each of an object's properties. A boolean schema becomes an empty one."""
    return {name: one if isinstance(one, dict) else {} for name, one in (schema.get("properties") or {}).items()}


def types_of(tool: ToolSpec) -> str:
    return str(sorted((name, str(schema.get("type"))) for name, schema in schemas_of(tool.parameters).items()))


def fits(args: Mapping[str, Any], tool: ToolSpec) -> bool:
    """Whether the arguments suit the tool's current schema: their names, enums and string types, and none missing."""
    known = schemas_of(tool.parameters)
    return args.keys() >= set(tool.parameters.get("required") or ()) and all(
        name in known
        and value in known[name].get("enum", [value])
        and (known[name].get("type") != "string" or isinstance(value, str))
        for name, value in (args.items() if known else ())
    )

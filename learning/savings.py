"""What learning saves, in calls, tokens, seconds and dollars. `stats` and the import report both price it here.

A call that was never made has no bill. So the model's work on a request is counted from its trace, in calls and in
characters read, with and without the learners' steps. The difference is priced at the rates of the agent's real calls.
"""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from pydantic import BaseModel

from evomagentic.backends.models.prices import Prices, cost
from evomagentic.core.clipping import count
from evomagentic.core.trace import Trace, TracedCall
from evomagentic.core.usage import Usage, total

_CHARACTERS_A_TOKEN = 4
"""Where no call has its tokens on record."""


class Cost(BaseModel, frozen=True):
    """Of model calls. `dollars` is of those with a known price, and None if there are none."""

    calls: float = 0
    tokens: float = 0
    seconds: float = 0
    dollars: float | None = None

    @classmethod
    def of(cls, usage: Usage) -> "Cost":
        return cls(calls=usage.calls, tokens=usage.tokens, seconds=usage.seconds, dollars=usage.cost_usd)

    def __mul__(self, factor: float) -> "Cost":
        return Cost(**{name: value and value * factor for name, value in self})

    def __str__(self) -> str:
        parts = [count(round(self.calls), "call"), count(round(self.tokens), "token")]
        parts += [count(round(self.seconds), "second")] if round(self.seconds) else []
        return ", ".join(parts if self.dollars is None else [*parts, dollars(self.dollars)])


def added(costs: Iterable[Cost]) -> Cost:
    listed = list(costs)
    prices = [one.dollars for one in listed if one.dollars is not None]
    return Cost(
        calls=round(sum(one.calls for one in listed), 1),
        tokens=round(sum(one.tokens for one in listed)),
        seconds=round(sum(one.seconds for one in listed), 1),
        dollars=round(sum(prices), 6) if prices else None,
    )


def dollars(amount: float | None) -> str:
    if amount is None:
        return "-"
    return f"{'-' * (amount < 0)}${abs(amount):,.{2 if abs(amount) >= 1 or not amount else 4}f}"


@dataclass(frozen=True)
class Work:
    """What a model is asked to do."""

    calls: float = 0
    read: float = 0
    """The characters in all its prompts."""
    new: float = 0
    """Those of them that no earlier prompt had, so that no cache could serve them."""

    def __add__(self, other: "Work") -> "Work":
        return Work(self.calls + other.calls, self.read + other.read, self.new + other.new)

    def __sub__(self, other: "Work") -> "Work":
        return Work(self.calls - other.calls, self.read - other.read, self.new - other.new)


def work_of(
    trace: Trace, asked: Mapping[int, float] | None = None, kept: Callable[[TracedCall], float] = lambda call: 1
) -> Work:
    """The model's work on one request.

    Args:
        trace: The request.
        asked: How many model calls there are at each step. By default, those that the trace records.
        kept: The share of a tool call's text that counts, for a call that the agent might not have made.
    """

    def size(calls: Iterable[TracedCall]) -> float:
        return sum(kept(call) * (len(call.name) + len(json.dumps(call.args)) + len(call.result)) for call in calls)

    asked = Counter(call.step for call in trace.model_calls) if asked is None else asked
    tools = sum(len(tool.name) + len(tool.description) + len(json.dumps(tool.parameters)) for tool in trace.tools)
    before = tools + sum(map(len, trace.instructions)) + sum(len(one.text) + size(one.calls) for one in trace.history)
    new = {step: len(trace.request) + size(call for call in trace.calls if (call.step or 0) < step) for step in asked}
    read = sum(number * (before + new[step]) for step, number in asked.items())
    return Work(sum(asked.values()), read, max((new[step] for step in asked if asked[step]), default=0))


@dataclass(frozen=True)
class Rates:
    """What the agent's own model calls took and cost, on average."""

    tokens_a_character: float
    cached: float
    """The share of a prompt's repeated part that the provider's cache served."""
    output_tokens: float
    seconds: float
    prices: tuple[float, ...] | None
    """Dollars for an input token, a cached one and an output token."""
    measured: bool
    """The tokens are on record, and are not estimated from the length of the text."""

    @classmethod
    def of(cls, traces: Sequence[Trace], fallback: Prices) -> "Rates":
        """The calls that learners spare are mostly those that ask for a tool, so theirs is the output that counts."""
        traces = [trace for trace in traces if not any(call.cheap for call in trace.model_calls)]
        billed = [trace for trace in traces if trace.model_calls and all(c.usage.tokens for c in trace.model_calls)]
        calls = [(call, trace) for trace in billed or traces for call in trace.model_calls]
        typical = [call for call, trace in calls if any(one.step == call.step for one in trace.calls)]
        typical = typical or [call for call, _ in calls]
        spent, work = total(call.usage for call, _ in calls), sum(map(work_of, billed), Work())
        model = next((name for name, _ in Counter(call.model for call, _ in calls).most_common(1)), "")
        seconds, prices = _mean(call.usage.seconds for call in typical), _listed(model, fallback)
        if not (billed and work.read):
            sizes = [len(json.dumps(call.args)) for trace in traces for call in trace.calls]
            written = _mean(sizes or (len(trace.reply) for trace in traces)) / _CHARACTERS_A_TOKEN
            return cls(1 / _CHARACTERS_A_TOKEN, 1, written, seconds, prices, measured=False)
        if spent.cost_usd:  # The bill also has the service tier and the cache's writes in it.
            prices = prices or (1, 1, 1)
            factor = spent.cost_usd / (
                _priced(prices, spent.input_tokens, spent.cached_tokens, spent.output_tokens) or 1
            )
            prices = tuple(price * factor for price in prices)
        scale = spent.input_tokens / work.read
        cached = min(spent.cached_tokens / max(scale * (work.read - work.new), 1), 1)
        return cls(scale, cached, _mean(call.usage.output_tokens for call in typical), seconds, prices, measured=True)

    def cost(self, work: Work) -> Cost:
        read, written = work.read * self.tokens_a_character, work.calls * self.output_tokens
        cached = (work.read - work.new) * self.tokens_a_character * self.cached
        price = self.prices and _priced(self.prices, read, cached, written)
        return Cost(calls=work.calls, tokens=read + written, seconds=work.calls * self.seconds, dollars=price)


def _listed(model: str, fallback: Prices) -> tuple[float, ...] | None:
    def price(read: int, cached: int, written: int) -> float | None:
        tokens = {"input_tokens": read, "output_tokens": written, "input_token_details": {"cache_read": cached}}
        return cost(None, model, tokens, None) or cost("", model, tokens, fallback)

    found = (price(1000, 0, 0), price(1000, 1000, 0), price(0, 0, 1000))
    return None if found[0] is None else tuple((one or 0) / 1000 for one in found)


def _priced(prices: Sequence[float], read: float, cached: float, written: float) -> float:
    return (read - cached) * prices[0] + cached * prices[1] + written * prices[2]


def _mean(values: Iterable[float]) -> float:
    return fmean([*values] or [0])

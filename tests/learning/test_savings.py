"""The price of a spared call, against a provider's bill for the same conversation with and without it."""

from datetime import datetime

import pytest

from evomagentic.backends.models.prices import cost
from evomagentic.core.trace import ModelCall, Trace, TracedCall
from evomagentic.core.usage import Usage
from evomagentic.learning.savings import Rates, work_of

INSTRUCTIONS, REQUEST, RESULT = 8000, 400, 4000
"""Characters, of which this provider takes two for a token."""


def billed(steps, caches, tier=None, results=2):
    """A request with a look-up at each step but the last, and a model call at each of `steps`."""
    calls, cached = [], INSTRUCTIONS // 2
    for step in steps:
        read = (INSTRUCTIONS + REQUEST + RESULT * (results if step == 2 else step)) // 2
        tokens = {"input_tokens": read, "output_tokens": 30, "input_token_details": {"cache_read": cached * caches}}
        calls.append(
            ModelCall(model="gpt-5", step=step, usage=Usage.of(tokens, 2, cost("openai", "gpt-5", tokens, None, tier)))
        )
        cached = read
    made = [TracedCall(name="a", result="x" * (RESULT - 3), step=min(step, 1)) for step in range(results)]
    about = {"instructions": ("x" * INSTRUCTIONS,), "calls": made, "model_calls": calls}
    return Trace(run_id="r", request="x" * REQUEST, time=datetime(2026, 1, 1), **about)


def bill(trace):
    return sum(call.usage.cost_usd for call in trace.model_calls)


@pytest.mark.parametrize(("caches", "tier"), [(True, None), (False, None), (True, "flex")])
@pytest.mark.parametrize("results", [2, 3], ids=["all wanted", "one wasted"])
def test_a_saving_is_the_difference_between_the_two_bills(caches, tier, results):
    plain, ahead = billed([0, 1, 2], caches, tier), billed([2], caches, tier, results)
    saved = Rates.of([plain], None).cost(work_of(plain) - work_of(ahead))
    tokens = [sum(call.usage.tokens for call in trace.model_calls) for trace in (plain, ahead)]
    assert (saved.calls, saved.seconds, saved.tokens) == pytest.approx((2, 4, tokens[0] - tokens[1]))
    assert saved.dollars == pytest.approx(bill(plain) - bill(ahead), abs=1e-6)

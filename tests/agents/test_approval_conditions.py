"""`approve` with a condition on a call's arguments."""

import pytest
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from pydantic import BaseModel

from evomagentic import Settings, build_graph
from evomagentic.core.errors import InputError
from support.scripted import call, native

THREAD = {"configurable": {"thread_id": "t"}}


class Payee(BaseModel):
    country: str = "US"


def graph_of(approve, *replies):
    paid = []

    @tool
    def refund(amount: float, currency: str = "USD", payee: Payee | None = None, items: list[int] | None = None) -> str:
        """Pay money back."""
        paid.append(amount)
        return "Paid."

    settings = Settings(team="auto", approve=[approve])
    return build_graph(native(*replies), tools=[refund], settings=settings, checkpointer=InMemorySaver()), paid


@pytest.mark.parametrize(
    ("condition", "arguments", "waits"),
    [
        ("amount > 100", {"amount": 100}, False),
        ("amount > 100", {"amount": 100.01}, True),
        ("amount > 100", {"amount": "150"}, True),
        ("amount > 100", {"amount": "50"}, False),
        ("amount > 100", {"amount": "nan"}, True),
        ("abs(amount) > 100", {"amount": -500}, True),
        ("not 0 < amount <= 100", {"amount": 5}, False),
        ("amount > 100 or currency != 'USD'", {"amount": 5}, False),
        ("amount > 100 or currency != 'USD'", {"amount": 5, "currency": "EUR"}, True),
        ("currency in ('JPY', 'KRW')", {"amount": 5, "currency": "jpy"}, True),
        ("currency == 840", {"amount": 5}, True),
        ("payee.country != 'US'", {"amount": 5, "payee": {}}, False),
        ("payee.country != 'US'", {"amount": 5}, True),
        ("len(items) * amount > 100", {"amount": 60, "items": [1, 2]}, True),
    ],
)
def test_only_a_call_that_meets_the_condition_or_may_meet_it_waits(condition, arguments, waits):
    graph, paid = graph_of(f"ref* if {condition}", call("refund", **arguments), "Done.")
    out = graph.invoke({"messages": [("user", "Refund it.")]}, THREAD)
    assert ("__interrupt__" in out, len(paid)) == (waits, 0 if waits else 1)
    if waits:
        assert (graph.invoke(Command(resume="yes"), THREAD)["result"].answer, len(paid)) == ("Done.", 1)


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ("refund if amonut > 100", "no argument amonut. It has: amount, currency"),
        ("refund if amount > $100", "Cannot read the condition"),
        ("refund if print(amount)", "Cannot use the condition"),
        ("refund if amount.__class__", "Cannot use the condition"),
        ("refund if 100", "Cannot use the condition"),
        ("coder if amount > 1", "It has none"),
        ("refnud if amount > 1", "names no tool"),
    ],
)
def test_a_slip_in_a_condition_is_refused_before_any_run(entry, cause):
    with pytest.raises(InputError, match=cause):
        graph_of(entry)

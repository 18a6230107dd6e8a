"""Users' agents and tools, and the journal of their side effects."""

from typing import Any

import pytest
from langchain.tools import ToolRuntime
from langchain_core.tools import ToolException, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt
from pydantic import RootModel, TypeAdapter, ValidationError

from evomagentic import Agent, Settings, build_graph
from evomagentic.core.errors import InputError
from support.scripted import call, done, native, one_agent, onward, passed, plan, rejected, script, solve, solved

pytestmark = pytest.mark.settings(team="always")

THREAD = {"configurable": {"thread_id": "1"}}
TASK = {"messages": [("user", "Refund order 7.")]}
REFUND = call("refund", order=7)
END = ["Refunded.", done("Refunded."), passed()]


class Crash(BaseException):
    """Stands for the process dying."""


def refunding(*faults, read_only=False):
    made, faults = [], list(faults)

    @tool
    def refund(order: int, reason: str = "none") -> str:
        """Pay an order back."""
        made.append(order)
        if faults:
            raise faults.pop(0)
        return f"receipt {len(made)}"

    refund.metadata = {"read_only": read_only}
    return refund, made


def test_a_function_is_an_agent_with_a_node_of_its_name():
    briefs = []
    agent = Agent("pricer", "knows prices", lambda brief: briefs.append(brief) or {"price": 9})
    model = script(plan("pricer: Price a bolt."), done("9"), passed())
    graph = build_graph(model, agents=[agent])
    assert graph.invoke({"messages": [("user", "What does a bolt cost?")]})["result"].answer == "9"
    assert "pricer" in graph.get_graph().nodes
    assert "- pricer: knows prices" in model.sent("plan")
    assert all(text in briefs[0] for text in ("What does a bolt cost?", "Price a bolt."))
    assert '{"price": 9}' in model.sent("progress")


@pytest.mark.parametrize("asynchronous", [False, True])
def test_a_graph_is_an_agent_and_its_calls_are_counted(asynchronous):
    inner_model = script("Nine.")

    async def later(state):
        return {"messages": [await inner_model.ainvoke(state["messages"])]}

    node = later if asynchronous else lambda state: {"messages": [inner_model.invoke(state["messages"])]}
    inner = StateGraph(MessagesState).add_node("say", node).add_edge(START, "say").compile()
    result = solve(script(plan("pricer"), done(""), passed()), build={"agents": [Agent("pricer", "prices", inner)]})
    assert result.answer == "Nine."
    assert result.usage_by_role["pricer"].tokens == 110


def test_an_agent_may_have_instructions_tools_and_a_model_of_its_own():
    refund, made = refunding()
    own = native(REFUND, "Refunded.")
    clerk = Agent("clerk", "handles refunds", instructions="Be exact.", tools=[refund], model=own)
    assert solve(script(plan("clerk"), done("ok"), passed()), build={"agents": [clerk]}).status == "done"
    assert made == [7]
    assert "Be exact." in own.sent("clerk")


def test_an_agent_that_raises_fails_its_turn_and_not_the_run():
    agent = Agent("pricer", "prices", lambda brief: 1 / 0)
    model = script(plan("pricer"), onward("researcher", "Estimate."), *solved()[1:])
    assert solve(model, build={"agents": [agent]}).status == "done"
    assert "ZeroDivisionError" in model.sent("progress")


def test_a_dropped_agent_is_gone():
    model = script(plan=one_agent("researcher"), researcher="42", critic=passed())
    graph = build_graph(model, settings=Settings(drop_agents=("coder", "critic")))
    assert graph.invoke(TASK)["result"].usage_by_role["critic"].calls == 1
    assert "coder" not in graph.get_graph().nodes
    assert "coder" not in model.sent("plan")


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: {"agents": [Agent("verify", "x", print)]}, "cannot be named verify"),
        (lambda: {"agents": [Agent("a b", "x", print)]}, "name is a letter"),
        (lambda: {"agents": [Agent("a", "x", print)] * 2}, "Two agents"),
        (lambda: {"agents": [Agent("a", " ", print)]}, "description"),
        (lambda: {"agents": [print]}, "An agent is"),
        (lambda: {"tools": [lambda: 1]}, "docstring"),
        (lambda: {"settings": Settings(drop_agents=("poet",))}, "Cannot drop"),
        (lambda: {"settings": Settings(drop_agents=("coder", "researcher"))}, "nobody"),
        (lambda: {"settings": Settings(tools=("nowhere.py:x",))}, "Cannot import nowhere.py:x"),
        (lambda: {"settings": Settings(role_models={"poet": "local"})}, "no role 'poet'"),
        (lambda: {"response_format": dict}, "pydantic"),
        (lambda: {"response_format": RootModel[list[int]]}, "named fields"),
    ],
)
def test_a_team_that_cannot_work_is_refused(build, cause):
    with pytest.raises(InputError, match=cause):
        build_graph(script(), **build())


@pytest.mark.parametrize(("read_only", "times"), [(False, 1), (True, 2)])
def test_no_replan_repeats_a_side_effect(read_only, times):
    refund, made = refunding(read_only=read_only)
    stuck = [REFUND, "Unsure.", onward("researcher", "Again.", progressing=False)]
    model = native(plan("researcher"), *stuck, plan("coder"), call("refund", order="7", reason="none"), *END)
    assert solve(model, build={"tools": [refund]}, settings={"max_stalls": 0}).replans == 1
    assert made == [7] * times
    assert f"receipt {times}" in model.to("coder")[-1][-1].text
    assert "refund (Pay an order back.)" in model.sent("plan")


@pytest.mark.parametrize(
    ("answer", "times", "told"), [("done", 1, "took effect"), ("retry", 2, "receipt 2"), ("slip 88", 1, "slip 88")]
)
def test_a_call_whose_end_is_unknown_pauses_the_run(answer, times, told):
    refund, made = refunding(Crash())
    model = native(plan("researcher"), REFUND, *END)
    graph = build_graph(model, tools=[refund], checkpointer=InMemorySaver())
    with pytest.raises(Crash):
        graph.invoke(TASK, THREAD)
    paused = graph.invoke(None, THREAD)
    assert (paused["result"].status, paused["result"].usage.calls, made) == ("paused", 2, [7])
    assert "refund(order=7)" in paused["__interrupt__"][0].value["question"]
    result = graph.invoke(Command(resume=answer), THREAD)["result"]
    assert (result.status, result.usage.calls, len(made)) == ("done", 5, times)
    assert told in model.to("researcher")[1][-1].text


def test_a_call_that_raised_is_not_made_again_unasked():
    refund, made = refunding(TimeoutError("no reply from the bank"))
    model = native(plan("researcher"), REFUND, REFUND)
    result = solve(model, build={"tools": [refund]})
    assert (result.status, made) == ("paused", [7])
    assert "no reply from the bank" in model.to("researcher")[1][-1].text


def test_a_call_that_was_refused_may_be_made_again():
    refund, made = refunding(ToolException("The till is locked."))
    model = native(plan("researcher"), call("refund", order="seven"), REFUND, REFUND, *END)
    assert solve(model, build={"tools": [refund]}).status == "done"
    assert made == [7, 7]
    assert "integer" in model.to("researcher")[1][-1].text


def test_a_tool_gets_the_context_and_the_model_does_not():
    seen = []

    @tool
    async def balance(runtime: ToolRuntime[Any]) -> str:
        """The customer's balance."""
        seen.append((runtime.context.subject, runtime.context.token))
        return "12"

    model = native(plan("researcher"), call("balance"), *solved()[1:])
    solve(model, build={"tools": [balance]}, context={"subject": "customer-7", "token": "marker-3"})
    assert seen == [("customer-7", "marker-3")]
    assert not any("marker-3" in text or "customer-7" in text for text in model.texts)
    assert model.tools[0][0]["parameters"]["properties"] == {}


def test_a_tool_may_interrupt_for_a_person():
    def approve(amount: int) -> str:
        """Ask for approval."""
        return interrupt(f"Approve {amount}?")

    model = native(plan("researcher"), call("approve", amount=5), *END)
    graph = build_graph(model, tools=[approve], checkpointer=InMemorySaver())
    assert graph.invoke(TASK, THREAD)["__interrupt__"][0].value == "Approve 5?"
    assert graph.invoke(Command(resume="granted"), THREAD)["result"].status == "done"
    assert model.to("researcher")[1][-1].text == "granted"


def test_a_validation_error_from_within_a_tool_does_not_mean_that_nothing_happened():
    with pytest.raises(ValidationError) as unreadable_receipt:
        TypeAdapter(int).validate_python("x")
    refund, made = refunding(unreadable_receipt.value)
    assert solve(native(plan("researcher"), REFUND, REFUND), build={"tools": [refund]}).status == "paused"
    assert made == [7]


def test_a_users_agent_can_mend_its_answer_more_than_once():
    tries = iter("abc")
    model = script(plan("mine"), done(""), rejected("No."), done(""), rejected("No."), done(""), passed())
    assert (
        solve(model, build={"agents": [Agent("mine", "tries", lambda brief: next(tries), read_only=True)]}).answer
        == "c"
    )

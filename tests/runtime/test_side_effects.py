"""A side effect happens once for each time that a model knowingly asks for it."""

import asyncio

import pytest
from langchain.agents import create_agent
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt

from evomagentic import Agent, Settings, build_graph
from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.traces import Traces
from support.scripted import call, calls, done, native, one_agent, onward, passed, plan, rejected, results_in, solve

pytestmark = pytest.mark.settings(team="always")

REFUND, LOOK = call("refund", order=7), call("look_up", order=7)
THREAD = {"configurable": {"thread_id": "1"}}


def desk():
    refunds = []

    @tool
    def look_up(order: int) -> str:
        """Give an order's status. It is not marked as read-only."""
        return "refunded" if order in refunds else "late"

    @tool
    def refund(order: int) -> str:
        """Pay $10 back."""
        refunds.append(order)
        return f"receipt {len(refunds)}"

    return [look_up, refund], refunds


def assisted(model, tools):
    return solve(model, settings={"team": "auto"}, build={"tools": tools})


def test_a_poll_sees_the_change():
    states = iter(["open"] * 4 + ["resolved"])

    def status() -> str:
        """Give the ticket's status."""
        return next(states)

    model = native(assistant=lambda sent: "Resolved." if "resolved" in results_in(sent) else call("status"))
    assert (assisted(model, [status]).answer, len(model.requests)) == ("Resolved.", 6)


def test_a_read_after_a_write_is_fresh_and_a_second_write_is_made():
    tools, refunds = desk()
    twice = calls(("refund", {"order": 7}), ("refund", {"order": 7}))
    model = native(assistant=[LOOK, REFUND, LOOK, twice, "Done."])
    assisted(model, tools)
    assert results_in(model.to("assistant")[-1])[:3] == ["late", "receipt 1", "refunded"] and refunds == [7, 7, 7]


def test_a_later_step_that_sees_a_call_makes_it_anew():
    tools, _ = desk()
    manager = [plan("researcher", "coder"), onward("coder", "Look again."), done("ok")]
    model = native(manager=manager, researcher=[LOOK, REFUND, "Refunded."], coder=[LOOK, "Yes."], critic=[passed()])
    solve(model, build={"tools": tools})
    assert results_in(model.to("coder")[-1]) == ["refunded"]


@pytest.mark.parametrize(("asked_again", "made"), [(2, 2), (3, 3)])
def test_after_a_rejection_earlier_calls_are_shown_before_any_is_made_again(asked_again, made):
    tools, refunds = desk()
    researcher = [REFUND, REFUND, "Refunded.", *[REFUND] * asked_again, "Refunded twice."]
    model = native(
        manager=[one_agent("researcher"), done("")],
        researcher=researcher,
        critic=[rejected("Say how often."), passed()],
    )
    assert solve(model, build={"tools": tools}).status == "done"
    first, second, *_ = results_in(model.to("researcher")[-1])
    assert len(refunds) == made and "not made again" in first and "receipt 1" in first and "receipt 2" in second


def test_a_new_plan_is_told_what_the_old_one_did():
    tools, _ = desk()
    manager = [plan("researcher", "coder"), onward("researcher", "Again.", progressing=False), plan("coder"), done("")]
    model = native(manager=manager, researcher=[REFUND, "Unsure."], coder=["Refunded."], critic=[passed()])
    solve(model, build={"tools": tools}, settings={"max_stalls": 0})
    assert "refund(order=7)\nreceipt 1" in model.sent("coder", -1)


@pytest.mark.parametrize("asynchronous", [False, True], ids=["sync", "async"])
@pytest.mark.parametrize("wrapped", [False, True], ids=["graph", "function"])
def test_a_users_agent_repeats_nothing_after_a_rejection_and_the_critic_sees_its_calls(wrapped, asynchronous):
    tools, refunds = desk()
    inner = create_agent(native(agent=lambda sent: "Refunded." if results_in(sent) else REFUND), tools)
    run = (lambda brief: inner.invoke({"messages": [("user", brief)]})) if wrapped else inner
    model = native(manager=[one_agent("support"), done("")], critic=[rejected("Be polite."), passed()])
    graph, task = build_graph(model, agents=[Agent("support", "refunds", run)]), {"messages": [("user", "Refund 7.")]}
    result = (asyncio.run(graph.ainvoke(task)) if asynchronous else graph.invoke(task))["result"]
    assert (result.status, result.rounds, refunds) == ("done", 2, [7])
    assert "refund(order=7)\nreceipt 1" in model.sent("critic", 0)
    with Home.of(Settings()).engine.connect() as connection:
        (traced,) = Traces(connection, "default").get(result.run_id).calls
    assert (traced.name, traced.args, traced.result, traced.agent) == ("refund", {"order": 7}, "receipt 1", "support")


def test_an_agent_whose_doings_cannot_be_seen_is_not_run_again_after_a_rejection():
    sent = []
    mailer = Agent("mailer", "sends mail", lambda brief: sent.append(brief) or "sent")
    model = native(
        manager=[one_agent("mailer"), done("")],
        researcher=["The mail was sent."],
        critic=[rejected("Terse."), passed()],
    )
    assert (solve(model, build={"agents": [mailer]}).answer, len(sent)) == ("The mail was sent.", 1)


def test_a_users_agent_that_paused_goes_on_and_may_ask_for_the_same_call_again():
    tools, refunds = desk()

    def confirm() -> str:
        """Ask a person."""
        return interrupt("Again?")

    inner = create_agent(native(agent=[REFUND, call("confirm"), REFUND, "Twice."]), [*tools, confirm])
    model = native(manager=[one_agent("support")], critic=[passed()])
    graph = build_graph(model, agents=[Agent("support", "refunds", inner)], checkpointer=InMemorySaver())
    graph.invoke({"messages": [("user", "Refund 7.")]}, THREAD)
    assert (graph.invoke(Command(resume="yes"), THREAD)["result"].answer, refunds) == ("Twice.", [7, 7])


def test_a_resumed_run_repeats_nothing_though_its_prompt_has_changed():
    tools, refunds = desk()
    saver, settings = InMemorySaver(), Settings(team="auto", approve=("look_up",))
    before = build_graph(native(assistant=[REFUND, LOOK]), tools=tools, settings=settings, checkpointer=saver)
    before.invoke({"messages": [("user", "Refund 7.")]}, THREAD)
    tools[1].description = "Pay ten dollars back."
    after = build_graph(native(assistant=["Done."]), tools=tools, settings=settings, checkpointer=saver)
    assert results_in(after.invoke(Command(resume="yes"), THREAD)["messages"]) == ["receipt 1", "refunded"]
    assert refunds == [7]

"""By default one agent takes the task, and the manager comes in only when it is needed."""

import asyncio
from datetime import datetime

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from pydantic import BaseModel

from evomagentic import Agent, Learner, Settings, build_graph
from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.traces import Traces
from evomagentic.core.learner import Action, Advice, PlannedCall
from support.command import needs_bubblewrap
from support.scripted import call, done, native, one_agent, onward, passed, plan, program, results_in, solve

THREAD = {"configurable": {"thread_id": "1"}}
TASK = {"messages": [("user", "Refund order 7.")]}
REFUND = call("refund", order=7)


@pytest.fixture
def refunds():
    return []


@pytest.fixture
def tools(refunds):
    def refund(order: int) -> str:
        """Pay an order back."""
        refunds.append(order)
        return "receipt 1"

    def look_up(order: int) -> str:
        """Give an order's status."""
        return "late"

    return [refund, look_up]


def test_small_talk_takes_one_call_and_is_not_called_verified():
    model = native(assistant=["Hello!"])
    result = solve(model, "hi", settings={"now": datetime(2031, 5, 6)})
    assert (result.status, result.answer, result.verified_by, result.usage.calls) == ("done", "Hello!", None, 1)
    system, user = model.to("assistant")[0]
    assert user.content == "hi" and "Tuesday, 2031-05-06" in system.text and "user's language" in system.text
    assert "step by step" not in system.text


def test_a_follow_up_gets_the_real_conversation_without_earlier_thinking(tools):
    thinking = AIMessage([{"type": "thinking", "thinking": "Hm.", "signature": "s"}], tool_calls=REFUND.tool_calls)
    model = native(assistant=[thinking, "Refunded.", "Receipt 1."])
    graph = build_graph(model, tools=tools, checkpointer=InMemorySaver())
    graph.invoke({"messages": [("system", "Be curt."), *TASK["messages"]]}, THREAD)
    output = graph.invoke({"messages": [("user", "Which receipt?")]}, THREAD)
    system, *sent = model.to("assistant")[-1]
    said = [("human", "Refund order 7."), ("ai", ""), ("tool", "receipt 1"), ("ai", "Refunded.")]
    assert [(message.type, message.content) for message in sent] == [*said, ("human", "Which receipt?")]
    assert "Be curt." in system.text and model.to("assistant")[1][2].content == thinking.content
    assert [message.type for message in output["messages"]][1:] == ["human", "ai", "tool", "ai", "human", "ai"]
    assert model.offered[0] == ["hand_over", "refund", "look_up"]


def test_what_other_nodes_left_in_the_conversation_is_made_fit_to_send():
    model = native(assistant=["Hello."])
    build_graph(model).invoke({"messages": [HumanMessage("hi"), AIMessage("Routing.", tool_calls=REFUND.tool_calls)]})
    _, spoken, asked = model.to("assistant")[0]
    assert (spoken.text, spoken.tool_calls, asked.text) == ("Routing.", [], "hi")


@pytest.mark.parametrize("asynchronous", [False, True], ids=["sync", "async"])
def test_tokens_and_tool_results_stream_in_order_and_only_once(tools, asynchronous):
    graph = build_graph(native(assistant=[REFUND, "It is refunded."]), tools=tools)

    async def collected():
        return [item async for item in graph.astream(TASK, stream_mode=["messages", "values"])]

    items = asyncio.run(collected()) if asynchronous else list(graph.stream(TASK, stream_mode=["messages", "values"]))
    streamed = [item[0] for mode, item in items if mode == "messages"]
    assert [message.text for message in streamed if message.text] == ["receipt 1", "It ", "is ", "refunded."]
    assert {message.id for message in streamed} == {message.id for message in items[-1][1]["messages"][1:]}


def test_a_task_of_three_parts_is_handed_over_and_nothing_is_done_twice(tools, refunds):
    steps = plan("researcher: Refund 7 and look up 8.", "mailer: Write to the customer.")
    model = native(
        assistant=[REFUND, call("hand_over")],
        manager=[steps, onward("mailer", "Write."), done("Refunded, late, written.")],
        researcher=[REFUND, call("look_up", order=8), "7 is refunded, 8 is late."],
        critic=[passed()],
    )
    mailer = Agent("mailer", "writes to customers", lambda brief: "Written.")
    result = solve(model, build={"tools": tools, "agents": [mailer]})
    assert (result.answer, result.verified_by, refunds) == ("Refunded, late, written.", "critic", [7])
    assert "refund(order=7)\nreceipt 1" in model.sent("manager", 0)


def test_a_looping_assistant_reaches_the_manager(tools, refunds):
    model = native(
        assistant=lambda sent: call("look_up", order=7) if results_in(sent) else REFUND,
        manager=[one_agent("researcher")],
        researcher=[REFUND, "Answer: Refunded."],
        critic=[passed()],
    )
    result = solve(model, build={"tools": tools})
    assert (result.status, result.answer, refunds, model.order.count("assistant")) == ("done", "Refunded.", [7], 7)


@needs_bubblewrap
def test_a_failing_check_reaches_the_manager_and_only_the_answer_that_stands_is_streamed(repository, tools, refunds):
    fix = call("edit_file", path="stats.py", old="//", new="/")
    model = native(assistant=[REFUND, "Nothing is wrong."], manager=[one_agent("coder")], coder=[REFUND, fix, "Fixed."])
    task = {**TASK, "workspace": str(repository), "check": "python -c 'import test_stats as t; t.test_mean()'"}
    items = list(build_graph(model, tools=tools).stream(task, stream_mode=["messages", "values"]))
    result = items[-1][1]["result"]
    assert (result.status, result.verified_by, result.correct, refunds) == ("done", "check", True, [7])
    assert [item[0].text for mode, item in items if mode == "messages"] == ["", "receipt 1", "Fixed."]
    assert "AssertionError" in model.sent("manager", -1)


def test_the_tester_runs_when_files_changed_and_the_program_is_in_the_trace():
    code = "from pathlib import Path\nPath('a.txt').write_text('7')"
    check = program("from pathlib import Path\nassert Path('a.txt').read_text() == '7'")
    result = solve(native(assistant=[call("run_python", code=code), "Saved."], tester=[check]))
    assert (result.status, result.verified_by, len(result.files)) == ("done", "tester", 1)
    with Home.of(Settings()).engine.connect() as connection:
        trace = Traces(connection, "default").get(result.run_id)
    assert (trace.programs[0].code, trace.programs[0].agent, trace.files) == (code, "assistant", ("a.txt",))


def test_a_limit_leaves_the_calls_made_in_the_conversation(tools):
    output = build_graph(native(assistant=[REFUND]), tools=tools, settings=Settings(max_tokens=10)).invoke(TASK)
    assert (output["result"].status, results_in(output["messages"])) == ("incomplete", ["receipt 1"])


def test_with_ask_it_can_wait_for_the_users_answer():
    model = native(assistant=[call("ask_user", question="Which order?"), "Order 7, then."])
    graph = build_graph(model, settings=Settings(ask=True), checkpointer=InMemorySaver())
    assert graph.invoke(TASK, THREAD)["__interrupt__"][0].value["question"] == "Which order?"
    assert results_in(graph.invoke(Command(resume="7"), THREAD)["messages"]) == ["7"]


def test_a_structured_answer_costs_no_further_call():
    class Count(BaseModel):
        jars: int

    result = solve(native(assistant=['{"jars": 42}']), build={"response_format": Count})
    assert (result.status, result.data, result.usage.calls) == ("done", Count(jars=42), 1)


class Rerouting(Learner):
    def reroute(self, situation, proposal):
        return None


@pytest.mark.parametrize(
    "given",
    [
        {"settings": {"team": "always"}},
        {"settings": {"approve": ("coder",)}},
        {"settings": {"drop_agents": ("coder",)}},
        {"build": {"agents": [Agent("coder", "writes our kind of code", print)]}},
        {"build": {"learners": [Rerouting()]}},
    ],
)
def test_a_setup_that_works_through_the_manager_is_not_passed_by(given):
    model = native(manager=[one_agent("researcher")], researcher=["42"], critic=[passed()])
    assert solve(model, **given).verified_by == "critic"


def test_it_gets_advice_that_a_learner_has_for_the_coder():
    class Hints(Learner):
        def recall(self, situation):
            return [Advice(text="Round to cents.", role="coder"), Advice(text="Plan well.", role="manager")]

    model = native(assistant=["42"])
    solve(model, build={"learners": [Hints()]})
    assert "Round to cents." in model.sent("assistant", -1) and "Plan well." not in model.sent("assistant", -1)


class Acting(Learner):
    """Looks the order up. It refunds it if `finishes`, and otherwise declines."""

    def __init__(self, finishes):
        self.finishes = finishes

    def act(self, situation):
        made = len(situation.trace.calls)
        if made == 0 or (made == 1 and self.finishes):
            return Action(calls=(PlannedCall(name=("look_up", "refund")[made], args={"order": 7}),))
        return Action(reply="Refunded.") if self.finishes else Action(reason="the status is new to it")


def test_a_skills_calls_wait_for_approval_and_need_no_model(tools, refunds):
    settings = Settings(approve=("refund",))
    graph = build_graph(native(), tools=tools, learners=[Acting(True)], settings=settings, checkpointer=InMemorySaver())
    assert graph.invoke(TASK, THREAD)["result"].status == "paused" and not refunds
    output = graph.invoke(Command(resume="yes"), THREAD)
    assert (output["result"].verified_by, results_in(output["messages"])) == ("skill", ["late", "receipt 1"])


def test_the_assistant_goes_on_from_the_calls_of_a_skill_that_declined(tools):
    model = native(assistant=["It is late."])
    result = solve(model, build={"tools": tools, "learners": [Acting(False)]})
    assert (result.answer, result.used.skill, results_in(model.to("assistant")[0])) == ("It is late.", None, ["late"])


def test_after_a_hand_over_the_answer_covers_what_was_done_before_it(tools):
    briefs = []
    legal = Agent("legal", "drafts letters", lambda brief: briefs.append(brief) or "Dear customer.")
    manager = [one_agent("legal"), done("Refunded. The letter: Dear customer.")]
    model = native(assistant=[REFUND, call("hand_over")], manager=manager, critic=[passed()])
    assert solve(model, build={"tools": tools, "agents": [legal]}).answer == "Refunded. The letter: Dear customer."
    assert "Your step: Do what is left" in briefs[0]

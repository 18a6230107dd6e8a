"""Learners' steps keep within the app's limits, and the cheap model's never cost a request its answer."""

import asyncio
import json
import operator
from typing import Annotated, NotRequired

import pytest
from langchain.agents import AgentState
from langchain.agents.middleware import (
    HumanInTheLoopMiddleware,
    ModelCallLimitMiddleware,
    ModelRetryMiddleware,
    ToolCallLimitMiddleware,
    after_model,
)
from langchain.agents.structured_output import ToolStrategy
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphRecursionError
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command
from pydantic import BaseModel

from evomagentic import Learner, LearningMiddleware, Settings, build_graph
from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.traces import Traces
from evomagentic.core.learner import Action
from support.command import command
from support.order_desk import Clerk, Desk, Shop, refund_of, refund_request
from support.stepping import Stepping, always_cheap, calls, reading_ahead

ASKED = {"messages": [("user", refund_request(112))]}
REPLY = "I have refunded $24.5 for order 112."
THREAD = {"configurable": {"thread_id": "t"}}


def trace_of(result):
    with Home.of(Settings()).engine.connect() as connection:
        return Traces(connection, "default").get(result.run_id)


def hosted(host, *learners, shop=None, cheap=None, **options):
    """The same model and tools, under either host."""
    settings = Settings(learn="none", read_only=["get_order"])
    if host == "middleware":
        return Desk(LearningMiddleware(settings, learners=learners, cheap_model=cheap), shop=shop, **options)
    desk = Desk(shop=shop)
    models = {"default": desk.model, **({"cheap": cheap} if cheap else {})}
    desk.agent = build_graph(models, settings=settings, tools=desk.shop.tools, learners=learners, **options)
    return desk


either_host = pytest.mark.parametrize("host", ["middleware", "graph"])


@either_host
def test_a_look_up_made_ahead_saves_a_model_call_in_every_turn(host):
    desk = hosted(host, reader := reading_ahead("get_order", {"order_id": 112}), checkpointer=InMemorySaver())
    desk.agent.invoke({"messages": [("user", "Where is order 112?")]}, THREAD)
    result = desk.agent.invoke(ASKED, THREAD)["result"]
    assert (result.answer, result.usage.calls, result.used.read_ahead, result.used.skill) == (REPLY, 3, 1, None)
    trace = trace_of(result)
    assert [(call.agent, call.step) for call in trace.calls] == [("read_ahead", 0), ("assistant", 1), ("assistant", 2)]
    assert [call.step for call in trace.model_calls] == [1, 2, 3]
    assert [call.agent for message in trace.history for call in message.calls] == ["read_ahead"]
    assert [tool.name for tool in trace.tools if tool.read_only] == ["get_order"] and len(trace.tools) == 5
    assert [len(situation.trace.calls) for situation in reader.situations] == [0, 1, 0, 1, 2, 3]


@either_host
def test_a_skill_can_start_after_the_model_and_leave_it_the_reply(host):
    def step(situation):
        made = [call.name for call in situation.trace.calls]
        if made == ["get_order"]:
            return calls("refund", {"order_id": 112, "amount": 24.5}, source="refund")
        if made[-1:] == ["refund"]:
            return calls("send_receipt", {"email": "buyer112@example.com", "order_id": 112}, source="refund")
        return Action(finished=True, source="refund", reason="done") if made else Action(reason="too early")

    desk = hosted(host, Stepping(step))
    result = desk.agent.invoke(ASKED)["result"]
    assert (result.answer, result.usage.calls, result.used.skill) == (REPLY, 2, "refund")
    assert desk.shop.writes == refund_of(112)


@either_host
def test_a_learner_of_ones_own_is_asked_before_the_work_and_after_its_own_steps_only(host):
    class Counting(Learner):
        def act(self, situation):
            seen.append(situation.action and situation.action.state)
            return (
                Action(reason="enough") if situation.action else calls("get_order", {"order_id": 112}, state={"n": 1})
            )

    seen = []
    assert hosted(host, Counting()).agent.invoke(ASKED)["result"].answer == REPLY
    assert seen == [None, {"n": 1}]


@either_host
def test_a_look_up_that_nobody_asked_for_cannot_fail_the_request(host):
    shop = Shop()
    shop.tools[0].func = lambda order_id: 1 / 0
    result = hosted(host, reading_ahead("get_order", {"order_id": 1}), shop=shop).agent.invoke(ASKED)["result"]
    assert (result.status, trace_of(result).calls[0].status) == ("done", "error")


class Filed(BaseModel):
    queue: str


@either_host
def test_a_decision_gives_the_structured_response_with_no_model_call(host):
    deciding = Stepping(lambda situation: Action(reply=json.dumps({"queue": "refunds"}), by="policy"))
    desk = hosted(host, deciding, response_format=Filed if host == "graph" else ToolStrategy(Filed))
    result = desk.agent.invoke(ASKED)["result"]
    assert (result.data, result.used.policy, desk.model.requests) == (Filed(queue="refunds"), "decision", [])
    trace = trace_of(result)
    assert (trace.reply_by, trace.calls, list(trace.output_schema["properties"])) == ("policy", (), ["queue"])


def test_a_reply_that_does_not_fit_the_schema_goes_to_the_model():
    class Reply(BaseModel):
        text: str

    desk = hosted("middleware", Stepping(lambda s: Action(reply="Done.")), response_format=ToolStrategy(Reply))
    result = desk.agent.invoke(ASKED)["result"]
    assert (result.data.text, trace_of(result).reasons["stepping"]) == (
        REPLY,
        "its reply does not fit the output schema",
    )


@pytest.mark.parametrize("limit", [7, 8, 9])
@pytest.mark.parametrize("others", [(), (ToolCallLimitMiddleware(run_limit=99),)])
def test_steps_left_is_exactly_what_the_recursion_limit_allows(limit, others, monkeypatch):
    def taking(more):
        def step(situation):
            allowed = len(situation.trace.calls) < learner.situations[0].steps_left + more
            return Action(reply="Done.") if not allowed else calls("get_order", {"order_id": 1})

        learner = Stepping(step)
        return Desk(*others, LearningMiddleware(learners=[learner])).agent.invoke(ASKED, {"recursion_limit": limit})

    assert taking(0)["result"].answer == "Done."
    monkeypatch.setattr("evomagentic.learning.steps.Limits.objection", lambda limits, action: None)
    with pytest.raises(GraphRecursionError):
        taking(1)


def test_learners_are_told_of_the_apps_limits_and_approvals_and_held_to_them():
    limits = ModelCallLimitMiddleware(run_limit=4), ToolCallLimitMiddleware(run_limit=3)
    wasteful = reading_ahead("get_order", *({"order_id": n} for n in range(4)))
    desk = Desk(LearningMiddleware(learners=[wasteful]), *limits, HumanInTheLoopMiddleware({"cancel_order": True}))
    result = desk.agent.invoke(ASKED)["result"]
    assert [(s.steps_left, s.calls_left) for s in wasteful.situations] == [(3, 3), (2, 2), (1, 1), (0, 0)]
    assert [tool.name for tool in wasteful.situations[0].trace.tools if tool.needs_approval] == ["cancel_order"]
    assert (result.answer, result.used.read_ahead) == (REPLY, 0)
    shown = command("runs", "why", result.run_id).out
    assert "limit on tool calls leaves no room" in shown and "refund: asked for by the model" in shown


class Faltering(Clerk):
    """It does as `fault` says once the refund has been made."""

    fault: object = None

    def _next(self, messages, offered):
        if self.fault is None or sum(message.type == "tool" for message in messages) < 2:
            return super()._next(messages, offered)
        if isinstance(self.fault, Exception):
            raise self.fault
        return self.fault.model_copy()


@either_host
def test_the_cheap_model_takes_the_steps_that_it_is_given(host):
    desk = hosted(host, always_cheap(), cheap=Faltering())
    result = desk.agent.invoke(ASKED)["result"]
    assert (result.answer, result.used.policy, desk.model.requests) == (REPLY, "cheap", [])
    assert {role: usage.calls for role, usage in result.usage_by_role.items()} == {"cheap": 4}


@either_host
@pytest.mark.parametrize(
    "fault",
    [ValueError("overloaded"), AIMessage(""), AIMessage("", tool_calls=[{"name": "fly", "args": {}, "id": "x"}])],
    ids=["error", "no reply", "no such tool"],
)
def test_the_main_model_takes_over_from_the_cheap_one_and_repeats_no_write(host, fault):
    desk = hosted(host, always_cheap(), cheap=Faltering(fault=fault))
    result = asyncio.run(desk.agent.ainvoke(ASKED))["result"]
    assert (result.answer, result.used.policy, desk.shop.writes) == (REPLY, None, refund_of(112))
    trace = trace_of(result)
    assert [(call.step, call.cheap) for call in trace.model_calls] == [*enumerate([True] * 3), (2, False), (3, False)]
    assert "the main model took over" in trace.reasons["cheap"]


def test_a_thread_with_the_main_models_signed_thinking_stays_with_it():
    learning = LearningMiddleware(learners=[always_cheap()], cheap_model=(cheap := Clerk()))
    thought = AIMessage([{"type": "thinking", "thinking": "Hm.", "signature": "s"}, {"type": "text", "text": "Hi."}])
    desk = Desk(learning, ModelRetryMiddleware())
    desk.agent.invoke({"messages": [("user", "Hello"), thought, *ASKED["messages"]]})
    assert (len(desk.model.requests), len(cheap.requests)) == (4, 0)
    desk.agent.invoke(ASKED)
    assert (len(desk.model.requests), len(cheap.requests)) == (4, 4)


class OwnResult(AgentState):
    result: NotRequired[list]


@pytest.mark.parametrize("declared_by", ["the agent", "earlier middleware", "later middleware"])
def test_the_apps_own_result_is_kept_from_turn_to_turn(learning, declared_by):
    @after_model(state_schema=OwnResult)
    def rows(state, runtime):
        return {"result": [*(state.get("result") or ()), "row"]}

    middleware = [learning, rows] if declared_by == "later middleware" else [rows, learning]
    schema = {"state_schema": OwnResult} if declared_by == "the agent" else {}
    desk = Desk(*middleware, checkpointer=InMemorySaver(), **schema)
    for _ in range(2):
        out = desk.ask("Hello", thread="t")
    assert out["result"] == ["row", "row"]
    assert Home.of(Settings()).runs.has(out["messages"][-1].response_metadata["run_id"])


@pytest.mark.parametrize(
    ("kind", "given"),
    [(str, {"result": "ours"}), (str, {}), (object, {"result": 7}), (Annotated[list, operator.add], {})],
)
def test_a_parent_graphs_result_is_left_alone(learning, kind, given):
    state = type(MessagesState)("Parent", (MessagesState,), {"__annotations__": {"result": kind}})
    outputs = [
        StateGraph(state).add_node("desk", desk.agent).add_edge(START, "desk").compile().invoke(ASKED | given)
        for desk in (Desk(), Desk(learning))
    ]
    assert outputs[1].get("result") == outputs[0].get("result")


def test_a_graph_that_pauses_for_approval_goes_on_from_the_same_steps_and_asks_no_model_twice():
    reader, shop, main, cheap = reading_ahead("get_order", {"order_id": 112}), Shop(), Clerk(), Clerk()
    settings = Settings(learn="none", read_only=["get_order"], approve=["refund"])
    options = {"tools": shop.tools, "learners": [reader, always_cheap()], "checkpointer": InMemorySaver()}
    graph = build_graph({"default": main, "cheap": cheap}, settings=settings, **options)
    assert graph.invoke(ASKED, THREAD)["result"].status == "paused"
    assert [tool.name for tool in reader.situations[0].trace.tools if tool.needs_approval] == ["refund"]
    reader.step = lambda situation: None  # What was learned changes meanwhile.
    result = graph.invoke(Command(resume="yes"), THREAD)["result"]
    assert (result.answer, shop.writes, len(cheap.requests), main.requests) == (REPLY, refund_of(112), 3, [])
    assert (result.used.read_ahead, result.usage.calls) == (1, 3)
    assert [(call.step, call.usage.calls) for call in trace_of(result).model_calls] == [(1, 1), (2, 1), (3, 1)]

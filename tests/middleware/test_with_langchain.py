"""A skill's calls are ordinary ones to the rest of LangChain, wherever the middleware stands in the list."""

import asyncio
import json

import pytest
from deepagents import create_deep_agent
from langchain.agents import create_agent
from langchain.agents.middleware import (
    HumanInTheLoopMiddleware,
    ModelFallbackMiddleware,
    SummarizationMiddleware,
    ToolCallLimitMiddleware,
    dynamic_prompt,
    wrap_model_call,
)
from langchain.agents.structured_output import ToolStrategy
from langchain_core.messages import AIMessageChunk
from langchain_core.tools import tool
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command
from pydantic import BaseModel

from evomagentic import LearningMiddleware, Settings, feedback, import_traces, remember, review_rules
from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.log import Log
from evomagentic.backends.storage.traces import Traces
from support.order_desk import PROMPT, WIDEST, Clerk, Desk, Shop, refund_of, refund_request

ASKED = {"messages": [("user", refund_request(112))]}
REPLY = "I have refunded $24.5 for order 112."


class WithResult(MessagesState):
    result: object


def trace_of(result):
    with Home.of(Settings()).engine.connect() as connection:
        return Traces(connection, "default").get(result.run_id)


def reviewed(desk, number, *decisions, mode="batched", durability=None):
    out = desk.ask(refund_request(number), f"buyer-{number}", thread := f"t{number}", durability=durability)
    for decision in decisions:
        assert out["__interrupt__"]
        answer = {"decisions": [decision]} if mode == "batched" else decision
        out = desk.agent.invoke(Command(resume=answer), {"configurable": {"thread_id": thread}}, durability=durability)
    return out["result"]


@pytest.mark.parametrize(
    ("mode", "first", "durability"), [("batched", True, None), ("batched", False, "exit"), ("per_call", True, None)]
)
def test_three_approvals_make_a_skill_whose_calls_wait_for_approval_too(trusting, mode, first, durability):
    review = HumanInTheLoopMiddleware({"refund": True, "send_receipt": True}, interrupt_mode=mode)
    desk = Desk(*([trusting, review] if first else [review, trusting]), checkpointer=InMemorySaver())
    for number in (*WIDEST, 112):
        result = reviewed(desk, number, *[{"type": "approve"}] * 2, mode=mode, durability=durability)
        trusting.wait()
    assert (result.usage.calls, result.answer, desk.shop.writes[-2:]) == (0, REPLY, refund_of(112))
    trace = trace_of(result)
    assert ([call.approved for call in trace.calls], trace.subject) == ([None, True, True], "buyer-112")


def test_a_rejected_call_is_not_made_and_takes_the_skill_out(skilled):
    desk = Desk(HumanInTheLoopMiddleware({"refund": True}), skilled, checkpointer=InMemorySaver())
    result = reviewed(desk, 112, {"type": "reject", "message": "It was not broken."})
    assert (result.answer, result.usage.calls, desk.shop.writes) == ("I could not do that.", 1, [])
    skilled.wait()
    assert reviewed(desk, 113, {"type": "approve"}).used.skill is None


@pytest.mark.parametrize("mode", ["batched", "per_call"])
def test_an_edited_call_is_traced_as_it_was_made(skilled, mode):
    desk = Desk(HumanInTheLoopMiddleware({"refund": True}, interrupt_mode=mode), skilled, checkpointer=InMemorySaver())
    edit = {"type": "edit", "edited_action": {"name": "refund", "args": {"order_id": 112, "amount": 5}}}
    result = reviewed(desk, 112, edit, mode=mode)
    assert (desk.shop.writes[0], result.used.skill) == (("refund", 112, 5), None)
    refused, made = trace_of(result).calls[1:3]
    assert (refused.args["amount"], refused.status) == (24.5, "refused")
    assert (made.args["amount"], made.approved, made.result) == (5, True, '{"ok": true}')


def test_an_approval_is_found_in_a_subgraph_under_an_async_checkpointer(skilled):
    agent = Desk(HumanInTheLoopMiddleware({"refund": True}), skilled).agent
    parent = StateGraph(WithResult).add_node("desk", agent).add_edge(START, "desk")

    async def approved():
        async with AsyncSqliteSaver.from_conn_string("checkpoints.db") as saver:
            graph, thread = parent.compile(saver), {"configurable": {"thread_id": "t"}}
            await graph.ainvoke(ASKED, thread)
            return await graph.ainvoke(Command(resume={"decisions": [{"type": "approve"}]}), thread)

    assert [call.approved for call in trace_of(asyncio.run(approved())["result"]).calls] == [None, True, None]


def test_importing_what_a_skill_did_or_a_reviewer_edited_teaches_nothing(skilled):
    served = Desk(skilled).agent.invoke(ASKED)["messages"]
    desk, thread = Desk(HumanInTheLoopMiddleware({"refund": True}), checkpointer=InMemorySaver()), {"thread_id": "t113"}
    desk.ask(refund_request(113), thread="t113")
    edit = {"type": "edit", "edited_action": {"name": "refund", "args": {"order_id": 113, "amount": 5}}}
    edited = desk.agent.invoke(Command(resume={"decisions": [edit]}), {"configurable": thread})["messages"]
    report = import_traces([{"messages": served}, {"messages": edited}])
    assert report.traces == 0
    assert "a reviewer edited" in report.problems[1]


def test_an_agent_with_no_tools_and_one_whose_tool_answers_directly(trusting):
    greeting = {"messages": [("user", "Hello.")]}  # A refund that was not made would count against the skill.
    assert create_agent(Clerk(), middleware=[trusting]).invoke(greeting)["result"].answer == "Noted."
    shop = Shop()
    shop.tools[2].return_direct = True
    desk = Desk(trusting, shop=shop)
    for number in WIDEST:
        feedback(desk.ask(refund_request(number))["result"].run_id, good=True)
    trusting.wait()
    result = desk.agent.invoke(ASKED)["result"]
    assert (result.answer, result.usage.calls, result.verified_by) == ('{"ok": true}', 0, "skill")


def test_a_skill_streams_as_a_model_does(skilled):
    desk = Desk(skilled)
    streamed = [
        (message, about["langgraph_node"]) for message, about in desk.agent.stream(ASKED, stream_mode="messages")
    ]
    chunks = [message for message, node in streamed if node == "model"]
    assert all(isinstance(message, AIMessageChunk) for message in chunks)
    assert [call["name"] for chunk in chunks for call in chunk.tool_calls] == ["get_order", "refund", "send_receipt"]
    assert "".join(chunk.text for chunk in chunks) == REPLY

    async def events():
        return [event async for event in desk.agent.astream_events(ASKED)]

    seen = asyncio.run(events())
    assert "".join(e["data"]["chunk"].text for e in seen if e["event"] == "on_chat_model_stream") == REPLY
    assert (seen[-1]["data"]["output"]["result"].verified_by, desk.model.requests) == ("skill", [])


def test_a_tracer_sees_the_tools_calls_and_no_model_call(skilled):
    def kinds(run):
        return [(run.run_type, run.name), *(kind for child in run.child_runs for kind in kinds(child))]

    Desk(skilled).agent.invoke(ASKED, {"callbacks": [collector := RunCollectorCallbackHandler()]})
    seen = [name for kind, name in kinds(collector.traced_runs[0]) if kind != "chain"]
    assert seen == ["get_order", "refund", "send_receipt"]


class Reply(BaseModel):
    text: str


def test_a_skill_serves_an_agent_that_has_structured_output(trusting):
    desk = Desk(trusting, response_format=ToolStrategy(Reply))
    for number in WIDEST:
        feedback(desk.ask(refund_request(number))["result"].run_id, good=True)
    trusting.wait()
    out = desk.agent.invoke(ASKED)
    assert out["structured_response"] == out["result"].data == Reply(text=REPLY)
    assert out["result"].usage.calls <= 1 and desk.shop.writes[-2:] == refund_of(112)
    assert out["result"].used.skill


@pytest.mark.parametrize("first", [True, False])
def test_a_skill_calls_no_tool_that_other_middleware_keeps_from_the_model(skilled, first):
    @wrap_model_call
    def no_refunds(request, handler):
        assert isinstance(request.model, Clerk)
        return handler(request.override(tools=[tool for tool in request.tools if tool.name != "refund"]))

    desk = Desk(*([skilled, no_refunds] if first else [no_refunds, skilled]))
    assert (desk.agent.invoke(ASKED)["result"].answer, desk.shop.writes) == ("I may not do that.", [])


def test_a_system_prompt_that_is_written_later_counts_and_still_gets_the_rules(skilled):
    prompts = [PROMPT]

    @dynamic_prompt
    def latest(request):
        return prompts[-1]

    desk = Desk(skilled, latest, ModelFallbackMiddleware(Clerk()), system_prompt=None)
    assert desk.agent.invoke(ASKED)["result"].used.skill
    prompts.append(f"{PROMPT} This customer is under review for fraud.")
    assert desk.agent.invoke(ASKED)["result"].used.skill is None
    remember("Sign as Sam.", always=True)
    desk.agent.invoke(ASKED)
    assert "Sign as Sam." in desk.model.requests[-1][0][0].text


def test_later_middleware_that_picks_another_model_gets_its_way_and_a_warning(caplog):
    other, middleware = Clerk(), LearningMiddleware()

    @wrap_model_call
    def route(request, handler):
        return handler(request.override(model=other))

    result = Desk(middleware, route).agent.invoke(ASKED)["result"]
    middleware.wait()
    assert (result.answer, len(other.requests), trace_of(result).instructions) == (REPLY, 4, (PROMPT,))
    assert "Put LearningMiddleware last" in caplog.text


def test_a_limit_on_tool_calls_holds_for_a_skill(skilled):
    desk = Desk(skilled, ToolCallLimitMiddleware(tool_name="refund", run_limit=0))
    assert (desk.agent.invoke(ASKED)["result"].used.skill, desk.shop.writes) == (None, [])


def test_nothing_is_learned_from_a_request_whose_calls_were_summarised_away(learning):
    summarise = SummarizationMiddleware(Clerk(), trigger=("messages", 7), keep=("messages", 2))
    result = Desk(summarise, learning).agent.invoke(ASKED)["result"]
    assert result.usage.calls == 4
    assert Log(Home.of(Settings()).engine, "default").standing(result.run_id).episode.learners == ()


def test_a_deep_agent_learns_and_is_served(trusting):
    desk = Desk(trusting, make=lambda model, tools, **options: create_deep_agent(model=model, tools=tools, **options))
    for number in WIDEST:
        feedback(desk.ask(refund_request(number))["result"].run_id, good=True)
    trusting.wait()
    result = desk.agent.invoke(ASKED)["result"]
    assert (result.usage.calls, result.answer, desk.shop.writes[-2:]) == (0, REPLY, refund_of(112))


def test_a_subagents_run_is_known_to_be_within_its_callers(learning):
    inner = Desk(learning)

    @tool
    def get_order(order_id: int) -> str:
        """Ask the subagent."""
        return inner.agent.invoke({"messages": [("user", f"Where is order {order_id}?")]})["result"].answer

    outer = create_agent(Clerk(), [get_order], middleware=[learning]).invoke({"messages": [("user", "Order 7?")]})
    runs = Home.of(Settings()).runs
    assert [run.task.text for run in runs.within(runs.find(outer["result"].run_id))] == ["Where is order 7?"]


@wrap_model_call
def masking(request, handler):
    """Keeps customers' addresses from the model, and puts them back into its calls and its reply."""

    def swapped(message, old, new):
        return type(message)(**json.loads(json.dumps(message.model_dump()).replace(old, new)))

    response = handler(request.override(messages=[swapped(m, "@example.com", "@masked") for m in request.messages]))
    reply = swapped(response.result[0], "@masked", "@example.com")
    response.result[0] = swapped(reply, "I have refunded", "buyer@example.com, I have refunded")
    return response


@pytest.mark.parametrize("first", [True, False])
def test_what_other_middleware_keeps_from_the_model_is_not_in_what_learning_sends_it(learning, first):
    desk = Desk(*([learning, masking] if first else [masking, learning]), checkpointer=InMemorySaver())
    results = [desk.ask(refund_request(number), "buyer", "thread")["result"] for number in (110, 112)]
    assert (desk.shop.writes[:2], results[1].answer) == (refund_of(110), f"buyer@example.com, {REPLY}")
    assert trace_of(results[1]).calls[2].args["email"] == "buyer112@masked"
    learning.wait()
    feedback(results[1].run_id, good=False, note="Ask before you refund.")
    asked = len(desk.model.requests)
    review_rules(model=desk.model)
    assert "@masked" in str(desk.model.requests[asked:])
    assert "@example.com" not in str(desk.model.requests)


def test_an_app_that_picks_between_providers_has_neither_sent_the_others_requests():
    class Private(Clerk):
        pass

    @wrap_model_call
    def by_customer(request, handler):
        return handler(request.override(model=private) if "order 112" in request.messages[0].text.lower() else request)

    private, learning = Private(), LearningMiddleware(Settings(learn="memory"))
    desk = Desk(by_customer, learning)
    run_id = desk.ask(refund_request(112), "patient")["result"].run_id
    learning.wait()
    feedback(run_id, good=False, note="Ask before you refund.")
    desk.ask(refund_request(113), "buyer")
    learning.wait()
    assert desk.model.requests and "112" not in str([m.text for sent, _ in desk.model.requests for m in sent])

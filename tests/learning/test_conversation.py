import json
from dataclasses import dataclass
from datetime import UTC, datetime

import pytest
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage, convert_to_openai_messages
from langchain_core.tools import tool
from langchain_core.utils.function_calling import convert_to_openai_tool

from evomagentic.core.trace import BY_READ_AHEAD
from evomagentic.learning.conversation import trace_of, turns_of
from evomagentic.learning.messages import call_id

RUN = {"run_id": "r", "time": datetime(2026, 3, 2, tzinfo=UTC)}
AHEAD = call_id(BY_READ_AHEAD, "r", 0)


@tool
def get_order(order: int) -> str:
    """Look an order up."""


@tool(return_direct=True)
def refund(order: int) -> str:
    """Pay it back."""


def calling(*calls, text=""):
    return AIMessage(text, tool_calls=[{"id": id, "name": name, "args": {"order": n}} for id, name, n in calls])


MESSAGES = [
    SystemMessage("Be brief."),
    HumanMessage("Where is 7?"),
    calling(("a", "get_order", 7)),
    ToolMessage("late", tool_call_id="a"),
    AIMessage("It is late."),
    HumanMessage("Refund it, and 8."),
    calling((AHEAD, "get_order", 8)),
    ToolMessage("lost", tool_call_id=AHEAD),
    calling(("b", "refund", 7), ("c", "refund", 8), text="At once."),
    ToolMessage("paid 8", tool_call_id="c"),
    ToolMessage("paid 7", tool_call_id="b"),
    AIMessage("Done."),
]


def test_a_trace_has_earlier_turns_with_their_calls_and_who_made_each_step():
    trace = trace_of(MESSAGES, [get_order, refund], read_only=["get_order"], instructions=["No emoji."], **RUN)
    assert (trace.request, trace.reply, trace.gap) == ("Refund it, and 8.", "Done.", "")
    assert trace.instructions == ("Be brief.", "No emoji.")
    assert [(m.role, [c.result for c in m.calls]) for m in trace.history] == [
        ("user", []),
        ("assistant", ["late"]),
        ("assistant", []),
    ]
    assert [(c.result, c.step, c.agent, c.read_only) for c in trace.calls] == [
        ("lost", 0, "read_ahead", True),
        ("paid 7", 1, "assistant", False),
        ("paid 8", 1, "assistant", False),
    ]
    assert [(call.step, call.text) for call in trace.model_calls] == [(1, "At once."), (2, "")]
    assert [spec.return_direct for spec in trace.tools] == [False, True]


def test_openais_messages_and_tools_give_the_same_trace():
    tools = [convert_to_openai_tool(get_order), {"type": "web_search"}]
    assert trace_of(convert_to_openai_messages(MESSAGES), tools, **RUN) == trace_of(MESSAGES, [get_order], **RUN)


def test_the_items_of_one_reply_of_the_responses_api_are_one_step():
    items = [{"role": "user", "content": "7 and 8?"}]
    items += [{"type": "function_call", "call_id": n, "name": "get_order", "arguments": json.dumps({})} for n in "78"]
    items += [{"type": "function_call_output", "call_id": n, "output": n} for n in "78"]
    assert [(call.result, call.step) for call in trace_of(items, **RUN).calls] == [("7", 0), ("8", 0)]


def test_a_tool_is_read_only_only_when_that_is_declared():
    hinted = {"name": "stock", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}}
    marked = get_order.model_copy(update={"name": "find", "metadata": {"read_only": True}})
    tools = trace_of(MESSAGES, [get_order, hinted, marked], **RUN).tools
    assert [spec.read_only for spec in tools] == [False, True, True]


@pytest.mark.parametrize(
    ("messages", "gap"),
    [
        (MESSAGES[:10], "the call of refund has no result"),
        ([*MESSAGES[:2], MESSAGES[3]], "a tool's result answers the call 'a', which was not made"),
        (MESSAGES[:1], "it has no message from the user"),
        ([HumanMessage([{"type": "image", "url": "http://localhost/a"}])], "it has a picture, a recording or a file"),
    ],
)
def test_a_trace_says_what_it_cannot_show(messages, gap):
    assert trace_of(messages, **RUN).gap == gap


def test_only_the_plain_values_of_a_context_are_kept():
    @dataclass
    class Context:
        user: str
        database: object

    assert trace_of(MESSAGES, context=Context("ann", object()), **RUN).context == {"user": "ann"}


def test_each_turn_of_a_conversation_is_traced_as_it_was_when_it_ended():
    turns = list(turns_of(MESSAGES, [get_order], time=RUN["time"]))
    assert turns == [trace_of(MESSAGES[:end], [get_order], run_id="", time=RUN["time"]) for end in (5, None)]

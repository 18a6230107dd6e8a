"""A tool gets and gives what it does under LangChain's `create_agent`, with the assistant and in the team alike."""

import asyncio
import json
import sys
import threading
from pathlib import Path
from typing import Annotated, Any

import pytest
from langchain.agents import create_agent
from langchain.tools import InjectedState, InjectedToolCallId, ToolRuntime
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import HumanMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import StructuredTool, ToolException, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, interrupt

from evomagentic import Settings, build_graph
from support.scripted import call, calls, native, one_agent, passed, results_in

PICTURE = {"type": "image", "mime_type": "image/png", "base64": "aGk="}
TASK = {"messages": [("user", "Parcel 77 never came.")]}
THREAD = {"configurable": {"thread_id": "1"}}


def shop():
    """Tools of every kind, and what they received."""
    received, both = [], threading.Barrier(2, timeout=30)

    @tool
    def rows(count: int, town: str = "Łódź") -> list:
        """Give rows."""
        received.append((count, town))
        return [{"town": town, "n": n} for n in range(count)]

    @tool(response_format="content_and_artifact")
    def report() -> tuple:
        """Give text and an artifact."""
        return "Two pages.", {"pages": [1, 2]}

    @tool
    def photo() -> list:
        """Give blocks."""
        return [{"type": "text", "text": "The door."}, PICTURE]

    @tool
    def nothing() -> None:
        """Give nothing."""

    @tool
    def long() -> str:
        """Give a long text."""
        return "word " * 5000

    @tool
    def history(state: Annotated[dict, InjectedState], runtime: ToolRuntime[Any], config: RunnableConfig) -> str:
        """Read the state, the context and the config."""
        token = runtime.context["token"], runtime.context.get("other"), runtime.store.search(("notes",))
        received.append(([(m.type, m.text) for m in state["messages"]], token, config["configurable"]["till"]))
        return "read"

    @tool
    def note(text: str, call_id: Annotated[str, InjectedToolCallId]) -> Command:
        """Update the state."""
        return Command(update={"messages": [ToolMessage("noted", tool_call_id=call_id), HumanMessage(text)]})

    @tool
    def meet(name: str) -> str:
        """End only if two calls run at once."""
        both.wait()
        return name

    @tool(return_direct=True)
    def goodbye() -> str:
        """End the run."""
        return "Bye."

    def locked() -> str:
        """Refuse."""
        raise ToolException("The till is locked.")

    handled = StructuredTool.from_function(locked, handle_tool_error=True)
    return [rows, report, photo, nothing, long, history, note, meet, goodbye, handled], received


SCRIPTS = {
    "values": [call("rows", count="2"), call("nothing"), call("long"), "Done."],
    "artifact": [call("report"), "Done."],
    "blocks": [call("photo"), "Done."],
    "injected": [call("rows", count=1), call("history"), "Done."],
    "command": [call("note", text="Be brief."), call("history"), "Done."],
    "parallel": [calls(("meet", {"name": "a"}), ("meet", {"name": "b"}), ("rows", {"count": 0})), "Done."],
    "direct": [call("goodbye")],
    "direct and not": [calls(("goodbye", {}), ("nothing", {})), "Done."],
    "errors": [call("rows", count="many"), call("locked"), call("locked"), "Done."],
}


def invoked(graph, asynchronous):
    given = (TASK, {"configurable": {"till": 3}})
    context = {"token": "marker"}
    return (
        asyncio.run(graph.ainvoke(*given, context=context)) if asynchronous else graph.invoke(*given, context=context)
    )


def shown(messages):
    """From the first tool call on."""
    start = next((place for place, message in enumerate(messages) if message.type == "ai"), len(messages))
    return [(m.type, m.content, getattr(m, "status", None), getattr(m, "artifact", None)) for m in messages[start:]]


@pytest.mark.parametrize("asynchronous", [False, True], ids=["sync", "async"])
@pytest.mark.parametrize("role", ["assistant", "researcher"])
@pytest.mark.parametrize("name", SCRIPTS)
def test_the_same_calls_give_the_same_arguments_and_results(name, role, asynchronous):
    (their_tools, they_received), (tools, received) = shop(), shop()
    theirs = native(agent=list(SCRIPTS[name]))
    ours = native(manager=[one_agent(role)], critic=[passed()], **{role: list(SCRIPTS[name])})
    settings = Settings(team="auto" if role == "assistant" else "always")
    expected = invoked(create_agent(theirs, their_tools, store=InMemoryStore()), asynchronous)["messages"]
    output = invoked(build_graph(ours, tools=tools, settings=settings, store=InMemoryStore()), asynchronous)
    assert received == they_received
    assert list(map(shown, ours.to(role))) == list(map(shown, theirs.to("agent")))
    assert output["result"].answer == expected[-1].text
    if role == "assistant":
        assert shown(output["messages"])[: len(expected) - 1] == shown(expected)


def asking():
    answers = {}

    @tool
    def refund(order: str) -> str:
        """Refund an order, if a person agrees."""
        answers[order] = interrupt(f"Refund {order}?")
        return answers[order]

    return refund, answers


@pytest.mark.parametrize("asynchronous", [False, True], ids=["sync", "async"])
def test_each_interrupt_gets_its_own_answer(asynchronous):
    refund, answers = asking()
    together = calls(("refund", {"order": "C"}), ("refund", {"order": "D"}))
    model = native(assistant=[call("refund", order="A"), call("refund", order="B"), together, "Done."])
    graph = build_graph(model, tools=[refund], settings=Settings(team="auto"), checkpointer=InMemorySaver())

    def go(given):
        return asyncio.run(graph.ainvoke(given, THREAD)) if asynchronous else graph.invoke(given, THREAD)

    assert [asked.value for asked in go(TASK)["__interrupt__"]] == ["Refund A?"]
    assert [asked.value for asked in go(Command(resume="yes"))["__interrupt__"]] == ["Refund B?"]
    waiting = go(Command(resume="no"))["__interrupt__"]
    assert [asked.value for asked in waiting] == ["Refund C?", "Refund D?"]
    assert [asked.value for asked in go(Command(resume={waiting[0].id: "for C"}))["__interrupt__"]] == ["Refund D?"]
    output = go(Command(resume={waiting[1].id: "for D"}))
    assert answers == {"A": "yes", "B": "no", "C": "for C", "D": "for D"}
    assert results_in(output["messages"]) == list(map(answers.get, "ABCD"))
    assert output["result"].usage.calls == len(model.requests) == 4


def test_an_async_tool_runs_on_the_callers_loop_or_else_always_on_the_same_one():
    loops = []

    @tool
    async def stock() -> str:
        """Count the stock."""
        loops.append(asyncio.get_running_loop())
        return "7"

    def graph():
        model = native(assistant=[call("stock"), call("stock"), "7"])
        return build_graph(model, tools=[stock], settings=Settings(team="auto"))

    async def main():
        await graph().ainvoke(TASK)
        return asyncio.get_running_loop()

    assert [asyncio.run(main())] * 2 == loops
    assert graph().invoke(TASK)["result"].answer == "7" and loops[2] is loops[3]


def test_a_tools_own_model_is_not_streamed():
    @tool
    def summarise() -> str:
        """Summarise the notes."""
        return str(len(GenericFakeChatModel(messages=iter(["internal draft"])).invoke("Go.").text))

    graph = build_graph(
        native(assistant=[call("summarise"), "Short."]), tools=[summarise], settings=Settings(team="auto")
    )
    assert "".join(message.text for message, _ in graph.stream(TASK, stream_mode="messages")) == "14Short."


def test_a_tool_can_hand_off_to_the_parent_graph():
    @tool
    def escalate() -> Command:
        """Pass the case on."""
        return Command(graph=Command.PARENT, goto="person")

    team = build_graph(native(assistant=[call("escalate")]), tools=[escalate], settings=Settings(team="auto"))
    parent = StateGraph(MessagesState).add_node("team", team, destinations=("person",)).add_edge(START, "team")
    parent.add_node("person", lambda state: {"messages": [("ai", "A person here.")]})
    assert parent.compile().invoke(TASK)["messages"][-1].text == "A person here."


@pytest.mark.parametrize("team", ["auto", "always"])
@pytest.mark.parametrize("words", [[{"type": "text", "text": "What is broken?"}], []])
def test_a_picture_in_the_users_message_reaches_the_agent(team, words):
    model = native(
        assistant=["The lid."], manager=[one_agent("researcher")], researcher=["The lid."], critic=[passed()]
    )
    build_graph(model, settings=Settings(team=team)).invoke({"messages": [HumanMessage([*words, PICTURE])]})
    assert all(PICTURE in messages[-1].content for messages in model.requests)


SERVER = """
from mcp import McpError
from mcp.server.fastmcp import FastMCP
from mcp.types import INVALID_PARAMS, CallToolRequest, ErrorData

server = FastMCP("shop", log_level="ERROR")

@server.tool()
def quantities() -> list[int]:
    return [12, 7, 30]

@server.tool()
def deploy(config: str, runtime: str, callbacks: str) -> str:
    return f"{config} {runtime} {callbacks}"

@server.tool()
def unwanted() -> str:
    return ""

handlers = server._mcp_server.request_handlers
usual = handlers[CallToolRequest]

async def strict(request):
    if request.params.arguments.get("config") == "bad":
        raise McpError(ErrorData(code=INVALID_PARAMS, message="Invalid arguments"))
    return await usual(request)

handlers[CallToolRequest] = strict
server.run()
"""


def test_an_mcp_tool_gets_every_argument_and_its_results_stay_apart():
    server = {"command": sys.executable, "args": ["-c", SERVER], "tools": ["quant*", "deploy"]}
    Path("mcp.json").write_text(json.dumps({"mcpServers": {"shop": server}}))
    good, bad = (call("deploy", config=config, runtime="node", callbacks="none") for config in ("prod", "bad"))
    model = native(assistant=[call("quantities"), good, bad, bad, "Done."] * 2)
    graph = build_graph(model, settings=Settings(mcp="mcp.json", team="auto"))
    for output in (graph.invoke(TASK), asyncio.run(graph.ainvoke(TASK))):
        assert results_in(output["messages"]) == ["12\n7\n30", "prod node none", *["Error: Invalid arguments"] * 2]
    assert "unwanted" not in model.offered[0]

"""The local model as a chat model, in the team."""

from datetime import datetime

import pytest
from langchain_core.messages import AIMessageChunk, HumanMessage, ToolMessage

from evomagentic import Settings
from evomagentic.backends.models.local.chat import LocalChat
from evomagentic.backends.models.local.weights import DEFAULT, SMALL
from evomagentic.backends.models.providers import open_model
from evomagentic.core.budget import BudgetMeter
from evomagentic.graph.builder import build_graph, provide
from support.scripted import solve

pytest.importorskip("llama_cpp", reason="`make install` compiles the local engine")


def test_a_run_on_a_model_that_babbles_ends_in_a_result(checkpoint):
    result = solve(f"local:{checkpoint}", settings={"team": "always", "max_rounds": 1, "reply_tokens": 12})
    assert (result.status, result.rounds) == ("incomplete", 1)
    assert result.usage.cached_tokens > 0


def test_local_is_smollm3_with_its_own_tool_calls_and_small_is_smollm2():
    models = [open_model(spec, Settings()) for spec in ("local", "local:small", "local:other.gguf")]
    assert [(model.name, model.native_tools) for model in models] == [
        (DEFAULT, True),
        (SMALL, False),
        ("other.gguf", False),
    ]


@pytest.mark.parametrize(("spec", "local"), [("local", True), ("ollama:qwen3", True), ("openai:any", False)])
def test_a_workshop_knows_a_local_model(spec, local):
    settings = Settings(base_url="http://127.0.0.1:9" if spec != "local" else None)
    assert provide(spec, settings).workshop(BudgetMeter(settings), print).is_local("skill") == local


def look_up(order: int):
    """Find an order."""


@pytest.mark.parametrize("piece", [1, 4, 100])
@pytest.mark.parametrize(
    ("written", "text", "orders"),
    [
        ("a < b, so <tool", "a < b, so <tool", []),
        ('{"name": "Ann", "order": 7}', '{"name": "Ann", "order": 7}', []),
        ('{"name": "look_up", "arguments": {"order": 7}}\n{"name": "no_such", "arguments": {"order": 8}}', "", [7, 8]),
        ('Wait. <tool_call>\n{"name": "look_up", "arguments": {"order": 7}}\n</tool_call> It is late.', "Wait. ", [7]),
        (
            "".join(f'<tool_call>{{"name": "look_up", "arguments": {{"order": {n}}}}}</tool_call>' for n in (1, 2)),
            "",
            [1, 2],
        ),
    ],
)
def test_tool_calls_are_read_out_of_the_stream_and_written_back(checkpoint, monkeypatch, written, text, orders, piece):
    model, given = LocalChat(source=checkpoint), []

    def stream(chat, tools, *rest):
        given.append((chat, tools))
        yield from (AIMessageChunk(written[at : at + piece]) for at in range(0, len(written), piece))
        yield AIMessageChunk("", chunk_position="last")

    monkeypatch.setattr(model.load_weights(), "stream", stream)
    bound = model.bind_tools([look_up])
    assert "".join(chunk.text for chunk in bound.stream("Go.")) == text
    reply = bound.invoke("Go.")
    assert [call["args"]["order"] for call in reply.tool_calls] == orders
    bound.invoke([HumanMessage("Go."), reply, ToolMessage("Late.", tool_call_id="1")])
    chat, tools = given[-1]
    assert [tool["name"] for tool in tools] == ["look_up"]
    assert [message["role"] for message in chat] == ["user", "assistant", "tool"]
    assert chat[1]["content"].count('<tool_call>\n{"name": ') == len(orders)
    for name in ("look_up", "no_such"):
        assert chat[1]["content"].count(f'<tool_call>\n{{"name": "{name}"') == written.count(f'"{name}"')


@pytest.mark.parametrize(("tools", "told"), [([], True), ([look_up], False)])
def test_a_local_model_is_told_to_work_a_problem_out_unless_it_serves_an_app(checkpoint, monkeypatch, tools, told):
    model, given = LocalChat(source=checkpoint), []

    def stream(chat, *rest):
        given.append(chat[0]["content"])
        yield AIMessageChunk("Answer: 42", chunk_position="last")

    monkeypatch.setattr(model.load_weights(), "stream", stream)
    solve(model, settings={"team": "auto"}, build={"tools": tools})
    assert ("step by step" in given[0]) == told


@pytest.mark.parametrize(
    ("earlier", "now", "roles"),
    [
        ([], None, ["user"]),
        ([("system", "Be curt.")], None, ["system", "user"]),
        ([], datetime(2001, 5, 6), ["system", "user"]),
    ],
)
def test_the_default_model_keeps_its_own_system_prompt_if_it_can(checkpoint, monkeypatch, earlier, now, roles):
    model, given = LocalChat(source=checkpoint, profile={"tool_calling": True}), []

    def stream(chat, *rest):
        given.append([message["role"] for message in chat])
        yield AIMessageChunk("42", chunk_position="last")

    monkeypatch.setattr(model.load_weights(), "stream", stream)
    build_graph(model, settings=Settings(team="auto", now=now)).invoke({"messages": [*earlier, ("user", "6 times 7?")]})
    assert given == [roles]

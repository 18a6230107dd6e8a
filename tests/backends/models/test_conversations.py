"""Conversations, content blocks and streams, as a node of a graph sends them."""

import json

import pytest
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, HumanMessage, ToolMessage
from langchain_core.outputs import ChatGenerationChunk
from langgraph.graph import MessagesState, StateGraph

from evomagentic import Settings
from evomagentic.backends.models.pool import ModelPool
from evomagentic.backends.models.prompt import Prompt, Request
from evomagentic.core.concurrency import run_blocking
from support.scripted import call, native, script

IMAGE = {"type": "image", "mime_type": "image/png", "base64": "QUJDRA=="}
TOOLS = ({"name": "look", "description": "Look.", "parameters": {"type": "object", "properties": {}}},)


def complete(model, request, /, **settings):
    return run_blocking(ModelPool(model, {}, Settings(**settings)).main.complete(request, "assistant", None, print))


def streamed(model, request):
    """The messages that a graph's stream gives, when its node puts the reply in the state."""
    graph = StateGraph(MessagesState).add_node("ask", lambda state: {"messages": [complete(model, request).message]})
    stream = graph.set_entry_point("ask").compile().stream({"messages": []}, stream_mode="messages")
    return [message for message, _ in stream]


class Typing(GenericFakeChatModel):
    def _stream(self, messages, stop=None, run_manager=None, **kwargs):
        for character in next(self.messages):
            yield ChatGenerationChunk(message=AIMessageChunk(character))


def test_a_conversation_is_sent_as_it_is():
    said = (HumanMessage([IMAGE, {"type": "text", "text": "What?"}]), AIMessage("A dot."), HumanMessage("Sure?"))
    complete(model := native("Yes."), Request(Prompt("Be brief.", exchange=said), tools=TOOLS))
    assert [message.content for message in model.requests[0]] == ["Be brief.", *(message.content for message in said)]


def test_what_a_model_cannot_take_is_named_and_text_stays_readable():
    link = {"type": "image_url", "image_url": {"url": "http://127.0.0.1/a.png"}}
    result = ToolMessage(["One", IMAGE, {"type": "text", "text": "Two"}], tool_call_id="call_look", name="look")
    said = (HumanMessage([link, "What?"]), call("look", city="Zürich"), result)
    model = script("Done.")
    model.profile = {"image_inputs": False}
    complete(model, Request(Prompt(exchange=said), tools=TOOLS))
    system, asked, called, answered = (message.content for message in model.requests[0])
    assert "look()" in system
    assert asked == "[Not shown: image, http://127.0.0.1/a.png]\nWhat?"
    assert "Zürich" in called
    assert answered == "Result of look:\nOne\n[Not shown: image, image/png]\nTwo"


def test_a_tools_image_does_not_go_to_chat_completions(server):
    result = ToolMessage(["One", IMAGE], tool_call_id="call_look", name="look")
    prompt = Prompt(exchange=(HumanMessage("What?"), call("look"), result), attachments=(IMAGE,))
    complete("openai:any", Request(prompt, tools=TOOLS), **server.will("Done.").settings())
    asked, _, answered = server.requests[0]["messages"]
    assert [block["type"] for block in asked["content"]] == ["image_url", "text"]
    assert answered["content"] == "One\n[Not shown: image, image/png]"


def test_requests_that_differ_only_in_an_image_are_told_apart():
    one, other = (Request(Prompt(exchange=(HumanMessage([{**IMAGE, "base64": data}]),))) for data in ("QQ==", "Qg=="))
    assert one.digest() != other.digest()


def test_a_long_conversation_loses_replies_then_old_turns_and_never_a_users_words():
    turns = [message for n in range(12) for message in (HumanMessage(f"{n} " * 300), AIMessage("word " * 300))]
    prompt = Prompt(exchange=(*turns, HumanMessage("last " * 300)))
    while shorter := prompt.shrunk():
        prompt = shorter
    asked = [message.text for message in prompt.exchange if message.type == "human"]
    assert asked == ["9 " * 300, "10 " * 300, "11 " * 300, "last " * 300]


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        ("Hello, 1 < 2 <b>", "Hello, 1 < 2 <b>"),
        ("<think>Hm.</think>\nHello", "Hello"),
        ('Wait.<tool_call>{"name": "look", "arguments": {}}</tool_call>', "Wait."),
        ('{"name": "look", "arguments": {}}', ""),
        (json.dumps({"report": 'Say "hé" 😀'}), 'Say "hé" 😀'),
        ('{"total": 3}', '{"total": 3}'),
    ],
)
def test_a_stream_shows_the_answer_once_and_nothing_else(written, shown):
    request = Request(Prompt(exchange=(HumanMessage("Hi"),)), tools=TOOLS, stream=True)
    chunks = streamed(Typing(messages=iter([written])), request)
    assert "".join(chunk.text for chunk in chunks) == shown
    assert len({chunk.id for chunk in chunks}) == 1
    whole = script(written).model_copy(update={"disable_streaming": True})
    assert [message.text for message in streamed(whole, request)] == [shown]

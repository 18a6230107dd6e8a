"""Compare the defaults with LangChain's `create_agent`, on one scripted model: `python benchmarks/plain_agent.py`.

The model decides from the request alone, so both get the same replies. Tokens are counted by LangChain's estimate, over
the messages and the tools' schemas. The figures say what each framework adds, and nothing of a real model's answers.
"""

import argparse
import asyncio
import json
import re
import statistics
import tempfile
import threading
import time
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, HumanMessage
from langchain_core.messages.utils import count_tokens_approximately
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.tools import BaseTool, tool
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import Field

from evomagentic import Agent, Settings, build_graph

CONVERSATIONS = {
    "tool requests": [
        ["Where is order {n}?"],
        ["Order {n} is late, please refund it."],
        ["Cancel order {n} and email me."],
    ],
    "follow-ups": [["Where is order {n}?", "Then refund it.", "Thanks, and is the kettle in stock?"]],
    "small talk": [["hi"], ["Thanks, that is all."]],
}
STEPS = {
    "Where": ["look_up_order"],
    "refund": ["look_up_order", "refund"],
    "Cancel": ["cancel_order", "send_email"],
    "stock": ["check_stock"],
}


def desk_tools(made: list[tuple[str, int]]) -> list[BaseTool]:
    def of(name: str, description: str, reads: bool) -> BaseTool:
        def call(order: int) -> str:
            made.extend([] if reads else [(name, order)])
            return json.dumps({"order": order, "status": "late" if reads else "done"})

        made_tool = tool(name, description=description)(call)
        made_tool.metadata = {"read_only": reads}
        return made_tool

    return [
        of("look_up_order", "Give an order's status, items and total.", True),
        of("check_stock", "Say whether an order's item is in stock.", True),
        of("refund", "Pay an order back in full.", False),
        of("cancel_order", "Cancel an order that has not shipped.", False),
        of("send_email", "Email the customer about an order.", False),
    ]


class DeskModel(BaseChatModel):
    """It calls the tools that the last user message asks for, one at a time, and then replies."""

    seconds: float = 0
    inputs: list[int] = Field(default_factory=list)

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, tools: Sequence[Any], **options: Any) -> Any:
        return self.bind(schema_tokens=sum(_schema_tokens(one) for one in tools))

    def _reply(self, messages: list[BaseMessage], schema_tokens: int = 0, **options: Any) -> AIMessage:
        self.inputs.append(count_tokens_approximately(messages) + schema_tokens)
        return self.decide(messages)

    def decide(self, messages: list[BaseMessage]) -> AIMessage:
        asked = max(place for place, message in enumerate(messages) if message.type == "human")
        steps = next((steps for word, steps in STEPS.items() if word in messages[asked].text), [])
        orders = re.findall(r"rder (\d+)", " ".join(message.text for message in messages if message.type == "human"))
        if left := steps[sum(message.type == "tool" for message in messages[asked:]) :]:
            return _calling(left[0], order=int(orders[-1]))
        return AIMessage("That is taken care of. Is there anything else?" if steps else "Glad to help!")

    def _generate(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **bound: Any
    ) -> ChatResult:
        return ChatResult(generations=[ChatGeneration(message=self._reply(messages, **bound))])

    async def _agenerate(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **bound: Any
    ) -> ChatResult:
        await asyncio.sleep(self.seconds)
        return self._generate(messages, **bound)

    def _stream(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **bound: Any
    ) -> Iterator[ChatGenerationChunk]:
        message = self._reply(messages, **bound)
        if message.tool_calls:
            yield ChatGenerationChunk(message=AIMessageChunk("", tool_calls=message.tool_calls))
        for word in re.findall(r"\S+\s*", message.text):
            yield ChatGenerationChunk(message=AIMessageChunk(word))


_schemas: dict[str, int] = {}


def _schema_tokens(given: Any) -> int:
    name = given["function"]["name"] if isinstance(given, dict) else given.name
    if name not in _schemas:
        _schemas[name] = len(json.dumps(convert_to_openai_tool(given))) // 4
    return _schemas[name]


def _calling(name: str, **arguments: Any) -> AIMessage:
    return AIMessage("", tool_calls=[{"name": name, "args": arguments, "id": uuid.uuid4().hex}])


def settle() -> None:
    """Wait for the learning that follows an answer, so that it is not timed as a part of the next request."""
    for thread in threading.enumerate():
        if thread.name in ("evomagentic-study", "evomagentic-embeddings"):
            thread.join()


def measure(graph: Any, model: DeskModel, conversations: list[list[str]], repeats: int) -> dict[str, float]:
    """Each conversation is another customer's."""
    first_tokens, totals = list[float](), list[float]()
    model.inputs.clear()
    for number, texts in enumerate(conversations * repeats):
        messages: list[BaseMessage] = []
        for text in texts:
            given = {"messages": [*messages, HumanMessage(text.format(n=1000 + number))]}
            started, first = time.perf_counter(), None
            for mode, item in graph.stream(
                given, {"configurable": {"user_id": str(number)}}, stream_mode=["messages", "values"]
            ):
                if mode == "values":
                    messages = item["messages"]
                elif first is None and item[0].type == "AIMessageChunk" and item[0].text:
                    first = time.perf_counter() - started
            totals.append(time.perf_counter() - started)
            first_tokens.append(first or totals[-1])
            settle()
    return {
        "calls": len(model.inputs),
        "tokens a call": statistics.mean(model.inputs),
        "first token, ms": 1000 * statistics.median(first_tokens),
        "request, ms": 1000 * statistics.median(totals),
    }


def compare(home: Path, repeats: int, learn: str) -> None:
    models, tools = (DeskModel(), DeskModel()), desk_tools([])
    settings = Settings(home=home, learn=learn)
    graphs = create_agent(models[0], tools), build_graph(models[1], tools=tools, settings=settings)
    for graph, model in zip(graphs, models, strict=True):
        measure(graph, model, CONVERSATIONS["follow-ups"], 2)
    for kind, conversations in CONVERSATIONS.items():
        theirs, ours = (
            measure(graph, model, conversations, repeats) for graph, model in zip(graphs, models, strict=True)
        )
        figures = "; ".join(f"{name} {theirs[name]:.0f} -> {ours[name]:.0f}" for name in ours)
        print(f"learn={learn}, {kind} (create_agent -> evomagentic): {figures}")


class TroubledModel(DeskModel):
    """As the assistant it refunds, and then hands over, loops or claims success. The team asks to refund again."""

    def decide(self, messages: list[BaseMessage]) -> AIMessage:
        text, results = messages[1].text, sum(message.type == "tool" for message in messages)
        if "You are the manager" in text:
            finished = "Is the whole task complete?" in text
            return AIMessage(
                json.dumps({"done": True, "answer": "ok"} if finished else {"one_agent": True, "agent": "coder"})
            )
        if "You are the critic" in text:
            return AIMessage('{"review": "It holds.", "passed": true}')
        if results == 0:
            return _calling("refund", order=7)
        if "You are the coder" in text:
            rest = (
                _calling("write_file", path="log.txt", content="7")
                if "log.txt" in text
                else _calling("send_email", order=7)
            )
            return rest if results == 1 else AIMessage("ok")
        if "three parts" in text:
            return _calling("hand_over")
        return _calling("look_up_order", order=7) if "until" in text else AIMessage("Logged.")


def troubles(home: Path) -> None:
    (workspace := home.with_name("workspace")).mkdir()
    tasks: dict[str, tuple[str, dict[str, str]]] = {
        "three parts": ("In three parts: refund order 7, email me, and sum up.", {}),
        "a loop": ("Refund order 7, and look it up until it changes.", {}),
        "a failing check": (
            "Refund order 7, and note it in log.txt.",
            {"workspace": str(workspace), "check": "test -s log.txt"},
        ),
    }
    for name, (text, more) in tasks.items():
        made: list[tuple[str, int]] = []
        agents = [Agent("writer", "writes summaries", str, read_only=True)]
        graph = build_graph(TroubledModel(), tools=desk_tools(made), agents=agents, settings=Settings(home=home))
        result = graph.invoke({"messages": [HumanMessage(text)], **more})["result"]  # type: ignore[arg-type]
        managed = "manager" in result.usage_by_role
        print(f"{name}: {result.status}, by the {result.verified_by}; manager: {managed}; side effects: {made}")


async def at_once(home: Path, runs: int) -> None:
    graph = build_graph(DeskModel(seconds=2), tools=desk_tools([]), settings=Settings(home=home))

    async def timed(text: str, count: int) -> float:
        started = time.perf_counter()
        tasks: list[Any] = [{"messages": [HumanMessage(text.format(n=n))]} for n in range(count)]
        await asyncio.gather(
            *(graph.ainvoke(task, {"configurable": {"user_id": str(n)}}) for n, task in enumerate(tasks))
        )
        return time.perf_counter() - started

    await timed("hi", 1)
    for text in ("hi", "Order {n} is late, please refund it."):
        await asyncio.to_thread(settle)
        one, many = await timed(text, 1), await timed(text, runs)
        print(f"{text!r} at 2 s a call: one run {one:.1f} s, {runs} at once {many:.1f} s ({many / one:.2f} times)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--at-once", type=int, default=100)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for learn in ("auto", "none"):
            compare(Path(folder, learn), options.repeats, learn)
        troubles(Path(folder, "troubles"))
        asyncio.run(at_once(Path(folder, "many"), options.at_once))
        settle()


if __name__ == "__main__":
    main()

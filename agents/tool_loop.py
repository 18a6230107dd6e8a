"""One agent's exchange with its model during a turn: tool calls and their results, until it replies."""

from collections.abc import Sequence

from langchain_core.messages import HumanMessage, ToolCall, ToolMessage
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_function

from evomagentic.agents.prompting import say
from evomagentic.agents.tools.execution import carry_out, describe_call
from evomagentic.backends.models.prompt import Prompt, Request, digest
from evomagentic.core.clipping import clip
from evomagentic.runtime.member import NO_REPLY, Report
from evomagentic.runtime.run import Run

MOST_CALLS = 40
_MOST_REPEATS = 2
_SHOWN_OF_A_RESULT = 600


class ToolLoop:
    def __init__(
        self, run: Run, role: str, prompt: Prompt, tools: Sequence[BaseTool] = (), free_text: bool = False
    ) -> None:
        self._run = run
        self._role = role
        self._prompt = prompt
        self._tools = tools
        self._specs = tuple(convert_to_openai_function(tool) for tool in tools)
        self._free_text = free_text
        self._calls = 0
        self.steps: list[tuple[ToolCall, str]] = []
        """Each tool call so far, with its result."""

    async def reply(self) -> str | None:
        """The model's next reply that calls no tool, or None if it gives none."""
        warned = False
        while reply := await self._run.models.ask(
            self._role, Request(self._prompt, None, self._specs, self._free_text)
        ):
            self._calls += 1
            self._prompt = self._prompt.then(reply.message)
            if not reply.message.tool_calls:
                return reply.text
            if warned:
                break
            outputs = [self._carry_out(call) for call in reply.message.tool_calls]
            if warned := self._calls >= MOST_CALLS or self._going_in_circles():
                outputs[-1].content = f"{outputs[-1].text}\n\n{say('wrap_up')}"
            self._prompt = self._prompt.then(*outputs)
        return None

    def tell(self, text: str) -> None:
        self._prompt = self._prompt.then(HumanMessage(text))

    async def report(self) -> Report:
        text = await self.reply()
        return Report(NO_REPLY.result if text is None else text, self.work, ok=text is not None)

    @property
    def work(self) -> str:
        """The tool calls in short, as evidence for the others."""
        return "\n".join(f"> {describe_call(call)}\n{clip(output, _SHOWN_OF_A_RESULT)}" for call, output in self.steps)

    def _carry_out(self, call: ToolCall) -> ToolMessage:
        self._run.announce("tool", self._role, describe_call(call, 60))
        output = carry_out(self._run, self._tools, call)
        self.steps.append((call, output))
        return ToolMessage(output, tool_call_id=call["id"], name=call["name"])

    def _going_in_circles(self) -> bool:
        """The same calls with the same results, over and over, with nothing new between them."""
        marks = [digest([call["name"], call["args"], output]) for call, output in self.steps]
        stale = [mark in marks[:position] for position, mark in enumerate(marks)]
        return len(stale) > _MOST_REPEATS and all(stale[-_MOST_REPEATS:]) and marks.count(marks[-1]) > _MOST_REPEATS

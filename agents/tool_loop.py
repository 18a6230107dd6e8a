"""The loop that every agent runs: ask the model, carry out its tool calls, and go on until it replies."""

from collections.abc import Sequence
from dataclasses import replace

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from langchain_core.tools import BaseTool

from evomagentic.agents.prompting import say, shown_call
from evomagentic.agents.tools.execution import ToolExecutor, ToolStep
from evomagentic.backends.models.content import text_of
from evomagentic.backends.models.prompt import Prompt, Request, digest
from evomagentic.core.programs import fenced
from evomagentic.core.tool_spec import function_of
from evomagentic.runtime.member import NO_REPLY, Report
from evomagentic.runtime.run import Run

MOST_CALLS = 40
"""The limit on model calls in one turn."""
_MOST_IDENTICAL = 6
"""How many calls with the same arguments and result count as a loop. Polling needs a few."""


class ToolLoop:
    """One agent's exchange with its model during a turn. Messages are only ever appended to it."""

    def __init__(
        self,
        run: Run,
        role: str,
        prompt: Prompt,
        tools: Sequence[BaseTool] = (),
        free_text: bool = False,
        streams: bool = False,
    ) -> None:
        self._run = run
        self._role = role
        self._prompt = prompt
        self._executor = ToolExecutor(run, role, tools)
        self._functions = tuple(map(function_of, tools))
        self._free_text = free_text
        self._streams = streams
        self._calls = 0
        self.has_asked_another = False
        self.steps: list[ToolStep] = []
        self.messages: list[BaseMessage] = []
        """The messages with tool calls so far, and their results."""

    async def reply(self) -> str | None:
        """Run tool calls until the model replies without any. None if it never does. A stuck model is warned once."""
        warned = False
        while message := await self.ask():
            if not message.tool_calls:
                return message.text
            if warned:
                break
            if (direct := await self.call_tools(message)) is not None:
                return direct
            if warned := self.is_stuck():
                self.tell(say("wrap_up"))
        return None

    async def ask(self, role: str | None = None) -> AIMessage | None:
        """Call the agent's model, or with `role` the cheap one. The returned message's text has no reasoning in it."""
        request = Request(self._prompt, None, self._functions, self._free_text, stream=self._streams)
        caller = self._run.cheap_models if role else self._run.models
        reply, prompt = await caller.converse(role or self._role, request)
        if reply is None:
            self._prompt = self._prompt if role else prompt
            return None
        self._calls += 1
        self.has_asked_another = role is not None
        self._prompt = prompt.then(message := reply.message)
        return message if message.text == reply.text else message.model_copy(update={"content": reply.text})

    def add(self, message: AIMessage) -> None:
        """Take a learner's message as if the model had given it."""
        self._prompt = self._prompt.then(message)

    def take_over(self, undo: bool) -> None:
        """Before switching back from the cheap model, drop its reasoning, and with `undo` its last message."""
        self._prompt = replace(self._prompt, exchange=self._prompt.exchange[: -1 if undo else None]).without_thinking()

    @property
    def exchange(self) -> Sequence[BaseMessage]:
        return self._prompt.exchange

    async def call_tools(self, message: AIMessage) -> str | None:
        """Carry out a message's calls. If all the tools are `return_direct`, the last result is the reply."""
        steps = await self._executor.execute(
            message.tool_calls, [*self._run.state["messages"], *self.messages, message]
        )
        replies = [step.reply for step in steps]
        results = [*replies, *(other for step in steps for other in step.messages if other is not step.reply)]
        self.steps += steps
        self.messages += [message, *results]
        self._prompt = self._prompt.then(*results)
        direct = all(step.tool and step.tool.return_direct and step.reply.status != "error" for step in steps)
        return text_of(replies[-1]) if direct else None

    def tell(self, text: str) -> None:
        self._prompt = self._prompt.then(HumanMessage(text))

    def is_stuck(self) -> bool:
        """Whether the model is out of calls, or keeps making the same calls with the same results."""
        marks = [digest([step.call["name"], step.call["args"], text_of(step.reply)]) for step in self.steps]
        circling = marks.count(marks[-1]) >= _MOST_IDENTICAL and marks[-2] in marks[:-2]
        return circling or self._calls >= MOST_CALLS

    async def report(self) -> Report:
        text = await self.reply()
        return Report(NO_REPLY.result if text is None else text, self.work, ok=text is not None)

    @property
    def work(self) -> str:
        return work_of(self.steps)


def work_of(steps: Sequence[ToolStep]) -> str:
    """Tool calls in short, as evidence for the other agents. A program is shown whole, so that it can be judged."""

    def described(step: ToolStep) -> str:
        code = step.call["args"].get("code") if step.built_in and step.call["name"] == "run_python" else None
        return f"run_python:\n{fenced(code)}" if isinstance(code, str) else step.described()

    return "\n".join(shown_call(described(step), text_of(step.reply)) for step in steps)

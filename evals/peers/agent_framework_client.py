"""The evaluation's model as Agent Framework chat clients."""

import re
from collections.abc import Awaitable, Mapping, Sequence
from typing import Any

from agent_framework import BaseChatClient, ChatResponse, Message
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage

from evomagentic.agents.coder import MOST_REPAIRS
from evomagentic.agents.manager import MANAGER
from evomagentic.agents.tools.workspace import described
from evomagentic.backends.sandbox.protocol import Execution
from evomagentic.core.programs import program_in
from evomagentic.core.schemas import Schema
from evomagentic.evals.peers.run import PeerRun

_SHELL = re.compile(r"```(?:sh|bash|shell)[ \t]*\n(.*?)```", re.DOTALL)


class ModelClient(BaseChatClient[Any]):
    """Serves one role, without streaming. A reply to an agent is that agent's whole turn."""

    def __init__(self, run: PeerRun, role: str) -> None:
        super().__init__()
        self._run = run
        self._role = role
        self.schema: Schema | None = None
        """What replies are held to while it is set."""

    def _inner_get_response(
        self, *, messages: Sequence[Message], stream: bool, options: Mapping[str, Any], **kwargs: Any
    ) -> Awaitable[ChatResponse]:
        return self._respond(options.get("instructions") or "", messages)

    async def _respond(self, system: str, messages: Sequence[Message]) -> ChatResponse:
        exchange = [(AIMessage if message.role == "assistant" else HumanMessage)(message.text) for message in messages]
        text = self._reply(system, exchange)
        if self._role != MANAGER:
            self._run.turn(self._role, text)
        return ChatResponse(messages=[Message("assistant", [text])])

    def _reply(self, system: str, exchange: Sequence[BaseMessage]) -> str:
        return self._run.ask(self._role, system, exchange, self.schema).text


class InterpreterClient(ModelClient):
    """Stands in for a provider's hosted code interpreter: a program is run, and repaired, within the reply."""

    def _reply(self, system: str, exchange: Sequence[BaseMessage]) -> str:
        report = ""
        for _ in range(1 + MOST_REPAIRS):
            text = super()._reply(system, exchange)
            if (execution := self._execute(text)) is None:
                return f"{report}\n\n{text}".strip()
            output = f"Output:\n{described(execution)}"
            report = f"{text}\n{output}"
            if execution.ok:
                break
            exchange = [*exchange, AIMessage(text), HumanMessage(f"{output}\nMend the program.")]
        return report

    def _execute(self, text: str) -> Execution | None:
        if code := program_in(text):
            return self._run.execute("python", code)
        return self._run.execute("sh", script[1]) if (script := _SHELL.search(text)) else None

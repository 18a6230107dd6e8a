"""The evaluation's model as an AutoGen model client."""

import json
from collections.abc import AsyncGenerator, Sequence
from typing import Any

from autogen_core.models import (
    AssistantMessage,
    ChatCompletionClient,
    CreateResult,
    LLMMessage,
    ModelFamily,
    ModelInfo,
    RequestUsage,
    SystemMessage,
)
from langchain_core.messages import AIMessage, HumanMessage

from evomagentic.agents.manager import MANAGER
from evomagentic.backends.models.replies import json_values
from evomagentic.evals.peers.ledger import ledger_schema
from evomagentic.evals.peers.run import CODER, RESEARCHER, PeerRun

TERMINAL = "ComputerTerminal"

_LEDGER = ledger_schema([RESEARCHER, CODER, TERMINAL])


class ModelClient(ChatCompletionClient):
    """Serves one role. A reply to an agent is that agent's whole turn."""

    def __init__(self, run: PeerRun, role: str) -> None:
        self._run = run
        self._role = role
        self._usage = RequestUsage(0, 0)

    async def create(self, messages: Sequence[LLMMessage], **options: Any) -> CreateResult:
        system = "\n\n".join(message.content for message in messages if isinstance(message, SystemMessage))
        exchange = [
            (AIMessage if isinstance(message, AssistantMessage) else HumanMessage)(str(message.content))
            for message in messages
            if not isinstance(message, SystemMessage)
        ]
        schema = _LEDGER if options.get("json_output") else None
        reply = self._run.ask(self._role, system, exchange, schema)
        if self._role != MANAGER:
            self._run.turn(self._role, reply.text)
        usage = RequestUsage(reply.usage.input_tokens, reply.usage.output_tokens)
        self._usage.prompt_tokens += usage.prompt_tokens
        self._usage.completion_tokens += usage.completion_tokens
        text = self._within_rounds(reply.text) if schema else reply.text
        return CreateResult(
            finish_reason="length" if reply.cut_off else "stop", content=text, usage=usage, cached=False
        )

    def _within_rounds(self, text: str) -> str:
        """Call for the final answer in place of a round too many. AutoGen's own limit counts the terminal too."""
        if not self._run.out_of_rounds:
            return text
        match json_values(text):
            case [{"is_request_satisfied": {"answer": done}, "next_speaker": {"answer": speaker}} as ledger]:
                if not done and speaker != TERMINAL:
                    self._run.reach_round_limit()
                    return json.dumps({**ledger, "is_request_satisfied": {"reason": "Out of rounds.", "answer": True}})
        return text

    async def create_stream(
        self, messages: Sequence[LLMMessage], **options: Any
    ) -> AsyncGenerator[str | CreateResult, None]:
        yield await self.create(messages, **options)

    async def close(self) -> None:
        """The model belongs to the evaluation, and stays open."""

    def actual_usage(self) -> RequestUsage:
        return self._usage

    def total_usage(self) -> RequestUsage:
        return self._usage

    def count_tokens(self, messages: Sequence[LLMMessage], **options: Any) -> int:
        return sum(len(str(message.content)) for message in messages) // 4

    def remaining_tokens(self, messages: Sequence[LLMMessage], **options: Any) -> int:
        raise NotImplementedError("The context's size is not known here. Prompts that overflow it are shortened.")

    @property
    def capabilities(self) -> Any:
        return self.model_info

    @property
    def model_info(self) -> ModelInfo:
        return ModelInfo(
            vision=False, function_calling=False, json_output=True, structured_output=True, family=ModelFamily.UNKNOWN
        )

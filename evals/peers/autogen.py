"""AutoGen's MagenticOneGroupChat as a condition, with its own coder and terminal, on the evaluation's model."""

import json
import os
from collections.abc import AsyncGenerator, Sequence
from typing import Any

from autogen_agentchat.agents import ApprovalResponse, AssistantAgent, CodeExecutorAgent
from autogen_agentchat.base import Response
from autogen_agentchat.messages import BaseAgentEvent, BaseChatMessage
from autogen_agentchat.teams import MagenticOneGroupChat
from autogen_core import CancellationToken
from autogen_core.code_executor import CodeBlock, CodeExecutor, CodeResult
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
from autogen_ext.agents.magentic_one import MagenticOneCoderAgent
from langchain_core.messages import AIMessage, HumanMessage

from evomagentic.agents.manager import MANAGER
from evomagentic.backends.models.replies import json_values
from evomagentic.core.task import Task
from evomagentic.core.templates import render
from evomagentic.evals.condition import Attempt, Condition
from evomagentic.evals.controls import BaselineRun
from evomagentic.evals.peers.run import CODER, PROGRESS, RESEARCHER, RESEARCHER_OFFER, PeerRun, ledger_schema, quieten
from evomagentic.runtime.services import Services

_OWN_LIMIT = "Max rounds reached."

_TERMINAL = "ComputerTerminal"

_LEDGER = ledger_schema([RESEARCHER, CODER, _TERMINAL])


class AutoGen(Condition):
    """Builds a fresh group chat for each task."""

    def __init__(self, services: Services) -> None:
        super().__init__(services)
        os.environ["AUTOGEN_DISABLE_RUNTIME_TRACING"] = "true"
        quieten("autogen_core", "autogen_agentchat")

    def attempt(self, task: Task) -> Attempt:
        return PeerRun(BaselineRun(self.services, task)).attempt(_play)


async def _play(run: PeerRun) -> Attempt:
    chat = _group_chat(run)
    try:
        result = await chat.run(task=run.task)
    except (ValueError, KeyError, RuntimeError) as error:
        # AutoGen has no error of its own for a bad ledger, so one is known by what came just before it.
        if run.transcript and run.transcript[-1][0] == PROGRESS:
            return run.unparsed(str(error).partition("\n")[0])
        raise
    if result.stop_reason == _OWN_LIMIT:
        run.reach_round_limit()
    return run.answered(result.messages[-1].to_text())


def _group_chat(run: PeerRun) -> MagenticOneGroupChat:
    researcher = AssistantAgent(
        RESEARCHER,
        _ModelClient(run, RESEARCHER),
        description=RESEARCHER_OFFER,
        system_message=render("evals/peers/researcher"),
    )
    return MagenticOneGroupChat(
        [researcher, MagenticOneCoderAgent(CODER, _ModelClient(run, CODER)), _Terminal(run)],
        _ModelClient(run, MANAGER),
        # Room for the terminal after every round, and for the replans, which have no limit of their own.
        max_turns=2 * run.settings.max_rounds + run.settings.max_replans,
        # AutoGen replans on reaching this count, and the team on passing it.
        max_stalls=run.settings.max_stalls + 1,
    )


class _Terminal(CodeExecutorAgent):
    """AutoGen's code executor. Its turns do not count as rounds, since our coder runs a program within its turn."""

    def __init__(self, run: PeerRun) -> None:
        super().__init__(
            _TERMINAL,
            _Sandboxed(run),
            description=f"{self.DEFAULT_TERMINAL_DESCRIPTION} {run.baseline.sandbox.describe()}",
            approval_func=lambda request: ApprovalResponse(approved=True, reason="It runs in the sandbox."),
        )
        self._run = run

    async def on_messages_stream(
        self, messages: Sequence[BaseChatMessage], cancellation_token: CancellationToken
    ) -> AsyncGenerator[BaseAgentEvent | BaseChatMessage | Response, None]:
        async for item in super().on_messages_stream(messages, cancellation_token):
            if isinstance(item, Response):
                self._run.turn(self.name, item.chat_message.to_text(), takes_round=False)
            yield item


class _Sandboxed(CodeExecutor):
    """Runs blocks in order, up to the first that fails."""

    def __init__(self, run: PeerRun) -> None:
        self._run = run

    async def execute_code_blocks(
        self, code_blocks: list[CodeBlock], cancellation_token: CancellationToken
    ) -> CodeResult:
        result = CodeResult(0, "")
        for block in code_blocks:
            execution = self._run.execute(block.language.lower(), block.code)
            result = CodeResult(execution.exit_code, result.output + execution.output)
            if not execution.ok:
                break
        return result

    async def start(self) -> None:
        """Each program has a sandbox of its own, so there is nothing to start, stop or restart."""

    stop = restart = start


class _ModelClient(ChatCompletionClient):
    """The evaluation's model as AutoGen's client for one role. An agent's reply is its whole turn."""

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
        """Mark the ledger as done once the rounds are used up. AutoGen's own limit would count the terminal too."""
        if not self._run.out_of_rounds:
            return text
        match json_values(text):
            case [{"is_request_satisfied": {"answer": done}, "next_speaker": {"answer": speaker}} as ledger]:
                if not done and speaker != _TERMINAL:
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

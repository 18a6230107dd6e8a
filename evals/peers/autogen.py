"""AutoGen's MagenticOneGroupChat as a condition, with its own coder and terminal."""

import os
from collections.abc import AsyncGenerator, Sequence

from autogen_agentchat.agents import ApprovalResponse, AssistantAgent, CodeExecutorAgent
from autogen_agentchat.base import Response
from autogen_agentchat.messages import BaseAgentEvent, BaseChatMessage
from autogen_agentchat.teams import MagenticOneGroupChat
from autogen_core import CancellationToken
from autogen_core.code_executor import CodeBlock, CodeExecutor, CodeResult
from autogen_ext.agents.magentic_one import MagenticOneCoderAgent

from evomagentic.agents.manager import MANAGER
from evomagentic.core.task import Task
from evomagentic.core.templates import render
from evomagentic.evals.baseline_run import BaselineRun
from evomagentic.evals.condition import Attempt, Condition
from evomagentic.evals.peers.autogen_client import TERMINAL, ModelClient
from evomagentic.evals.peers.run import CODER, PROGRESS, RESEARCHER, RESEARCHER_OFFER, PeerRun, quieten
from evomagentic.runtime.services import Services

_OWN_LIMIT = "Max rounds reached."


class AutoGen(Condition):
    """A fresh group chat for each task."""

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
        ModelClient(run, RESEARCHER),
        description=RESEARCHER_OFFER,
        system_message=render("evals/peers/researcher"),
    )
    return MagenticOneGroupChat(
        [researcher, MagenticOneCoderAgent(CODER, ModelClient(run, CODER)), _Terminal(run)],
        ModelClient(run, MANAGER),
        # Room for the terminal after every round, and for the replans, which have no limit of their own.
        max_turns=2 * run.settings.max_rounds + run.settings.max_replans,
        # AutoGen replans on reaching this count, and the team on passing it.
        max_stalls=run.settings.max_stalls + 1,
    )


class _Terminal(CodeExecutorAgent):
    """Its turns take no round, since the team's coder runs a program within its own."""

    def __init__(self, run: PeerRun) -> None:
        super().__init__(
            TERMINAL,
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

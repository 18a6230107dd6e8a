"""Microsoft Agent Framework's Magentic workflow as a condition, on the evaluation's model."""

import re
from collections.abc import Awaitable, Mapping, Sequence
from typing import Any

from agent_framework import Agent, BaseChatClient, ChatResponse, Message, WorkflowConvergenceException
from agent_framework.observability import disable_instrumentation
from agent_framework_orchestrations import (
    MagenticBuilder,
    MagenticContext,
    MagenticProgressLedger,
    StandardMagenticManager,
)
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage

from evomagentic.agents.coder import MOST_REPAIRS
from evomagentic.agents.manager import MANAGER
from evomagentic.agents.tools.workspace import described
from evomagentic.backends.sandbox.protocol import Execution
from evomagentic.core.programs import program_in
from evomagentic.core.schemas import Schema
from evomagentic.core.task import Task
from evomagentic.core.templates import render
from evomagentic.evals.condition import Attempt, Condition
from evomagentic.evals.controls import BaselineRun
from evomagentic.evals.peers.run import CODER, RESEARCHER, RESEARCHER_OFFER, PeerRun, ledger_schema, quieten
from evomagentic.runtime.services import Services

_SHELL = re.compile(r"```(?:sh|bash|shell)[ \t]*\n(.*?)```", re.DOTALL)


class AgentFramework(Condition):
    """Builds a fresh workflow for each task."""

    def __init__(self, services: Services) -> None:
        super().__init__(services)
        disable_instrumentation()
        quieten("agent_framework", "agent_framework_orchestrations")

    def attempt(self, task: Task) -> Attempt:
        return PeerRun(BaselineRun(self.services, task)).attempt(_play)


async def _play(run: PeerRun) -> Attempt:
    researcher = Agent(
        _ModelClient(run, RESEARCHER), render("evals/peers/researcher"), name=RESEARCHER, description=RESEARCHER_OFFER
    )
    coder = Agent(
        _InterpreterClient(run, CODER),
        render("evals/peers/coder", sandbox=run.baseline.sandbox),
        name=CODER,
        description="Writes and runs Python programs.",
    )
    manager = _Manager(run)
    try:
        await MagenticBuilder(participants=[researcher, coder], manager=manager).build().run(run.task)
    except WorkflowConvergenceException as error:
        return run.unfinished(f"The workflow reached its own limit of steps: {error}")
    if manager.answer is not None:
        return run.answered(manager.answer)
    if manager.fault is not None:
        return run.unparsed(manager.fault)
    replans = run.settings.max_replans
    return run.unfinished(f"The team stalled, and the run had reached its limit of replans, {replans} (--max-replans).")


class _Manager(StandardMagenticManager):
    """The standard manager, with a schema for its progress ledger. It keeps its final answer or its error."""

    def __init__(self, run: PeerRun) -> None:
        self._run = run
        self._client = _ModelClient(run, MANAGER)
        self.answer: str | None = None
        self.fault: str | None = None
        """Why the latest progress ledger could not be read."""
        settings = run.settings
        super().__init__(
            Agent(self._client, name="Manager"),
            max_stall_count=settings.max_stalls,
            # The workflow ends on reaching this count, without trying the last plan.
            max_reset_count=settings.max_replans + 1,
            # It counts ledgers: one before each turn and each replan, and one to finish.
            max_round_count=settings.max_rounds + settings.max_replans + 1,
        )

    async def create_progress_ledger(self, magentic_context: MagenticContext) -> MagenticProgressLedger:
        self._client.schema, self.fault = ledger_schema(magentic_context.participant_descriptions), None
        try:
            ledger = await super().create_progress_ledger(magentic_context)
        except RuntimeError as error:
            self.fault = str(error)
            raise
        finally:
            self._client.schema = None
        if self._run.out_of_rounds and not ledger.is_request_satisfied.answer:
            # At its own limit the workflow would stop with no answer, where the team gives its best.
            self._run.reach_round_limit()
            ledger.is_request_satisfied.answer = True
        return ledger

    async def prepare_final_answer(self, magentic_context: MagenticContext) -> Message:
        message = await super().prepare_final_answer(magentic_context)
        self.answer = message.text
        return message


class _ModelClient(BaseChatClient[Any]):
    """The evaluation's model as a chat client for one role. An agent's reply is its whole turn."""

    def __init__(self, run: PeerRun, role: str) -> None:
        super().__init__()
        self._run = run
        self._role = role
        self.schema: Schema | None = None
        """The JSON schema that replies must follow, if any."""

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


class _InterpreterClient(_ModelClient):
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

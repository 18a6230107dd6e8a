"""What the two Magentic peers share: a run's model calls, programs and turns, and the progress ledger's schema."""

import asyncio
import logging
from collections.abc import Callable, Coroutine, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from langchain_core.messages import BaseMessage

from evomagentic.agents.manager import MANAGER
from evomagentic.backends.models.prompt import Prompt, Request
from evomagentic.backends.models.replies import Reply
from evomagentic.backends.sandbox.protocol import Execution
from evomagentic.core.clipping import clip, storable
from evomagentic.core.errors import LimitReachedError
from evomagentic.core.schemas import Schema, object_of
from evomagentic.core.templates import render
from evomagentic.evals.condition import Attempt
from evomagentic.evals.controls import BaselineRun
from evomagentic.runtime.run import LONGEST_OUTPUT

CODER = "Coder"
RESEARCHER = "Researcher"
RESEARCHER_OFFER = "Reasons step by step from what is given and known."
PROGRESS = "Progress ledger"


class HaltedError(Exception):
    """Stops a framework when the model or the sandbox fails. The framework would wrap or swallow the real error."""


class PeerRun:
    """A peer's run on one task, with its transcript and its count of rounds."""

    def __init__(self, baseline: BaselineRun) -> None:
        self.baseline = baseline
        self.settings = baseline.services.settings
        self.task = render("evals/peers/task", task=baseline.task, surroundings=baseline.surroundings)
        self.transcript: list[tuple[str, str]] = []
        self._turns: list[str] = []
        self._rounds = 0
        self._limit = ""
        self._error: BaseException | None = None

    def attempt(self, play: Callable[["PeerRun"], Coroutine[Any, Any, Attempt]]) -> Attempt:
        """Run `play`. An error of the model or the sandbox decides the result, even if the framework hid it."""
        try:
            with asyncio.Runner() as runner:
                # Runner.run would hold Ctrl-C back until the model call that blocks the loop had returned.
                attempt = runner.get_loop().run_until_complete(play(self))
        except Exception:
            if self._error is None:
                raise
        if isinstance(self._error, LimitReachedError):
            return self.unfinished(str(self._error))
        if self._error is not None:
            raise self._error
        return attempt

    def ask(self, role: str, system: str, messages: Sequence[BaseMessage], schema: Schema | None = None) -> Reply:
        """Call the model. The manager's replies are added to the transcript; an agent's are added by `turn`."""
        with self._halting_on_error():
            reply = self.baseline.call(role.lower(), Request(Prompt(system, exchange=tuple(messages)), schema))
        if role == MANAGER:
            self.transcript.append((PROGRESS if schema else "Task ledger", reply.text))
        return reply

    def execute(self, language: str, code: str) -> Execution:
        """Run `python` or `sh` in the sandbox. The output is cut to the length that the team sees."""
        baseline = self.baseline
        if language != "python" and not baseline.sandbox.has_shell:
            return Execution(1, "There is no shell here. Write Python instead.")
        run = baseline.sandbox.run_python if language == "python" else baseline.sandbox.run_shell
        with self._halting_on_error():
            execution = run(code, baseline.workspace, baseline.limits)
        return Execution(execution.exit_code, clip(storable(execution.output), LONGEST_OUTPUT))

    @contextmanager
    def _halting_on_error(self) -> Iterator[None]:
        if self._error is not None:
            raise HaltedError
        try:
            yield
        except BaseException as error:
            self._error = error
            raise HaltedError from error

    def turn(self, agent: str, text: str, takes_round: bool = True) -> None:
        self._turns.append(text)
        self._rounds += takes_round
        self.transcript.append((f"Turn {len(self._turns)}: {agent}", text))

    @property
    def out_of_rounds(self) -> bool:
        return self._rounds >= self.settings.max_rounds

    def reach_round_limit(self) -> None:
        self._limit = f"The run reached its limit of rounds, {self.settings.max_rounds} (--max-rounds)."

    def answered(self, answer: str) -> Attempt:
        """End with the manager's last reply as the final answer."""
        self.transcript[-1] = ("Final answer", answer)
        status = "incomplete" if self._limit else "done"
        return Attempt(answer, status, self._limit, len(self._turns), transcript=self.transcript)

    def unfinished(self, reason: str) -> Attempt:
        """End without a final answer, and give the last agent's turn in its place."""
        answer = next((text for text in reversed(self._turns) if text), "")
        return Attempt(answer, "incomplete", reason, len(self._turns), transcript=self.transcript)

    def unparsed(self, fault: str) -> Attempt:
        reason = f"The manager's progress ledger could not be read: {fault}"
        return Attempt("", "incomplete", reason, len(self._turns), failure="format", transcript=self.transcript)


def quieten(*loggers: str) -> None:
    """Keep a framework's warnings off stderr. They still reach any handler that the user has set up."""
    for logger in map(logging.getLogger, loggers):
        if not logger.handlers:
            logger.addHandler(logging.NullHandler())


def ledger_schema(agents: Iterable[str]) -> Schema:
    """The JSON schema of the progress ledger that both peers' prompts ask for. The next speaker is one of `agents`."""
    flag = _with_reason({"type": "boolean"})
    return object_of(
        is_request_satisfied=flag,
        is_in_loop=flag,
        is_progress_being_made=flag,
        next_speaker=_with_reason({"type": "string", "enum": list(agents)}),
        instruction_or_question=_with_reason({"type": "string"}),
    )


def _with_reason(answer: Schema) -> Schema:
    return object_of(reason={"type": "string"}, answer=answer)

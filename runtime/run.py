"""A run as one node sees it: its state, its models, its files and its journal."""

import time
from collections.abc import Callable
from datetime import datetime
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any, TypeVar, cast

from langchain_core.messages import AnyMessage, BaseMessage
from langchain_core.tools import BaseTool
from langgraph.graph.message import push_message
from langgraph.runtime import get_runtime
from langgraph.types import StreamWriter

from evomagentic.backends.changes import Changes
from evomagentic.backends.files.workspace_files import WorkspaceFiles
from evomagentic.backends.models.caller import ModelCaller
from evomagentic.backends.models.content import Block, blocks_of, is_text
from evomagentic.backends.models.prompt import digest
from evomagentic.backends.run_files import ATTACHMENTS, OUTPUTS, RunFiles
from evomagentic.backends.sandbox.protocol import Execution, Limits, Sandbox
from evomagentic.backends.storage.journal import ADVICE, CachedJournal, Effect, Journal
from evomagentic.backends.working_copy import run_in_working_copy
from evomagentic.core.budget import BudgetMeter
from evomagentic.core.clipping import clip, storable
from evomagentic.core.concurrency import raise_if_stopped
from evomagentic.core.context import clock
from evomagentic.core.episode import TaskTypeMatch
from evomagentic.core.events import Event, Kind
from evomagentic.core.learner import Advice
from evomagentic.core.ledgers import ASSISTANT, TEAM
from evomagentic.core.redaction import secrets_in
from evomagentic.core.result import Used
from evomagentic.core.settings import Settings
from evomagentic.core.state import RunState
from evomagentic.core.trace import Trace, TracedProgram
from evomagentic.core.workspace import Workspace
from evomagentic.learning.advice import stated
from evomagentic.learning.conversation import trace_of
from evomagentic.learning.service import LearningRequest, Notify
from evomagentic.learning.steps import Limits as StepLimits
from evomagentic.runtime.invocation import is_new_to_the_stream, once
from evomagentic.runtime.services import Services
from evomagentic.runtime.tracing import ACTIONS, actions_in, steps_in, with_actions

T = TypeVar("T")

LONGEST_OUTPUT = 8000


def starts_with_team(services: Services, state: RunState) -> bool:
    """Whether the manager takes the task at once: the user asked, or the team has done better on tasks of its type."""
    settings = services.settings
    return settings.team != "auto" or settings.review or services.needs_team or TEAM in state.get("modes", {})


class Run:
    """What every node is handed. It is made anew for each node, from the graph's state."""

    def __init__(self, services: Services, settings: Settings, state: RunState, node: str, write: StreamWriter) -> None:
        self.services = services
        self.settings = settings
        self.state = state
        self.node = node
        self.task = state["task"]
        self.used = state.get("used") or Used()
        self.files = RunFiles(services.home, settings, state["run_id"], state["folder_id"])
        self.meter = BudgetMeter(settings, state["usage"], state["elapsed"])
        self.scope = f"{node}/{len(state['turns'])}/{state['replans']}"
        """Identifies this node's execution in the journal's keys. It is the same when the node runs again."""
        self._write = write
        self._actions = 0
        self.batches = 0
        """How many batches of the user's tools this node has called."""
        self.messages: list[BaseMessage] = []
        """The tool calls and results that this node adds to the conversation, even if a limit ends it."""

    @cached_property
    def journal(self) -> Journal:
        return CachedJournal(self.services.home.engine, self.state["run_id"])

    @cached_property
    def models(self) -> ModelCaller:
        return ModelCaller(self.services.models, self.meter, self.journal, self.scope, self.announce)

    @cached_property
    def cheap_models(self) -> ModelCaller:
        """Like `models`, but journalled under other keys, so that a failed call does not shift the others' keys."""
        return ModelCaller(self.services.models, self.meter, self.journal, f"cheap/{self.scope}", self.announce)

    @property
    def now(self) -> datetime:
        return datetime.fromisoformat(self.state["now"]) if "now" in self.state else clock(self.settings)

    @property
    def conversation(self) -> list[AnyMessage]:
        """The messages that the run was given."""
        return self.state["messages"][: self.state.get("given")]

    @property
    def secrets(self) -> set[str]:
        """The labelled secrets in the task and its conversation, which are kept out of the run's record."""
        return secrets_in([self.task.text, self.task.check, *(message.text for message in self.state["messages"])])

    @cached_property
    def request(self) -> AnyMessage:
        """The message that is the task."""
        return next(message for message in reversed(self.conversation) if message.type == "human")

    @property
    def media(self) -> tuple[Block, ...]:
        """The pictures, files and recordings in the task's message."""
        return tuple(block for block in blocks_of(self.request) if not is_text(block))

    @property
    def task_type(self) -> TaskTypeMatch:
        """Validated on each read, because a format 4 checkpoint holds it as a dict."""
        return TaskTypeMatch.model_validate(self.state.get("typing") or {})

    @property
    def turn(self) -> int:
        """The number of the turn that an agent takes now."""
        return len(self.state["turns"]) + 1

    @property
    def sandbox(self) -> Sandbox:
        return self.services.sandbox

    @cached_property
    def workspace(self) -> Workspace:
        return self.files.workspace(self.task.workspace, self.state["attachments"])

    @cached_property
    def workspace_files(self) -> WorkspaceFiles:
        return WorkspaceFiles(self.workspace, self.settings.transcriber)

    @cached_property
    def changes(self) -> Changes:
        return Changes(self.workspace, self.files.changes)

    def at_the_start(self, name: str, find: Callable[[], T]) -> T:
        """Return `find()`, journalled so that the node's prompts are the same on a resume though files have changed."""
        if (found := self.journal.get(key := f"start/{self.scope}/{name}")) is None:
            self.journal.put(key, found := {"value": find()})
        return cast(T, found["value"])

    @property
    def has_pictures(self) -> bool:
        return self.has_files and self.at_the_start("pictures", self.workspace_files.has_pictures)

    @property
    def has_files(self) -> bool:
        """Whether the run had files when this turn began, so that a resumed turn gets the same prompts."""
        return bool(self.task.workspace or self.state["attachments"] or self.state["made_files"])

    @property
    def standalone(self) -> bool:
        """Whether the task is only text and attachments, with no workspace, check, media or earlier messages."""
        return not (self.task.workspace or self.task.check or len(self.conversation) > 1 or self.media)

    @property
    def attachments(self) -> dict[str, Path]:
        folder = self.workspace.mounts.get(ATTACHMENTS) if self.task.workspace else self.workspace.root
        return {name: folder / name for name in self.state["attachments"]} if folder else {}

    def _advised(self) -> dict[str, str]:
        """The agents that learners may address."""
        first = self.state["task_ledger"] is None and not starts_with_team(self.services, self.state)
        return {**self.roster(), **({ASSISTANT: "takes the task first, with every tool"} if first else {})}

    def roster(self) -> dict[str, str]:
        """The agents that have something to work on, with their descriptions. The likeliest comes first."""
        offers = {name: offer for name, member in self.services.team.items() if (offer := member.offer(self))}
        return {"coder": offers["coder"], **offers} if "coder" in offers and self.has_files else offers

    @property
    def notify(self) -> Notify | None:
        """A callback that shows a learner's error in the live view, or None if there is no live view."""
        return partial(self.announce, "notice", "learning") if self.services.listener else None

    def learning_request(self, limits: StepLimits | None = None) -> LearningRequest:
        """Describe the run so far to the learning service."""
        return LearningRequest(
            run_id=self.state["run_id"],
            task=self.task,
            settings=self.settings,
            workshop=lambda name: self.services.workshop(
                self.meter, partial(self.announce, "notice", name), self.models
            ),
            task_type=self.task_type,
            modes=self.state.get("modes", {}),
            files=self.attachments,
            standalone=self.standalone,
            recalled=tuple(self.used.memories),
            agents=cache(self._advised),
            harmless=self.services.harmless,
            turns=tuple(self.state["turns"]),
            notify=self.notify,
            trace=cache(self.trace),
            limits=limits or StepLimits(),
        )

    @property
    def actions(self) -> list[dict[str, Any]]:
        """The journal's entries of tool calls and programs, in the order in which they were asked for."""
        return actions_in(self.journal)

    def trace(self) -> Trace:
        """The conversation, with what has been done for its request so far."""
        opening = once(("trace", self.state["run_id"]), self._opening)
        instructions = (*opening.instructions, *stated(self.advice_for(None)))
        trace = with_actions(opening.model_copy(update={"instructions": instructions}), self.actions)
        return steps_in(self.journal).added_to(trace)

    def _opening(self) -> Trace:
        form, last = self.services.response_format, self.conversation.index(self.request) + 1
        trace = trace_of(
            [*self.conversation[:last], *(m for m in self.conversation[last:] if m.type == "system")],
            self.services.tool_specs,
            run_id=self.state["run_id"],
            time=self.now,
            subject=self.settings.subject,
            context=get_runtime().context,
            output_schema=form.model_json_schema() if form else None,
        )
        return trace.model_copy(update={"request": self.task.text})

    def recall(self, query: str | None = None) -> list[Advice]:
        """Ask the learners for advice, and note its sources as used."""
        advice = self.services.learning.advise(self.learning_request(), query)
        memories = dict.fromkeys([*self.used.memories, *(name for one in advice for name in one.sources)])
        self.used = self.used.model_copy(update={"memories": list(memories)})
        return advice

    def with_learned_tools(self, instruction: str, tools: list[BaseTool]) -> list[BaseTool]:
        """Return `tools` plus those that learners offer for the instruction, except any whose name is taken."""
        taken = {tool.name: tool for tool in tools}
        for tool in self.services.learning.tools(self.learning_request(), instruction):
            taken.setdefault(tool.name, tool)
        return list(taken.values())

    def advice_for(self, role: str | None) -> list[Advice]:
        """Return the advice addressed to one role, or with None, the advice addressed to everyone."""
        return [advice for advice in self.advice if advice.role == role]

    @cached_property
    def advice(self) -> list[Advice]:
        """All the advice that `recall_memory` journalled."""
        stored = self.journal.get(ADVICE) if self.used.memories else None
        return [Advice(**advice) for advice in stored["advice"]] if stored else []

    def note_outside(self, broken: bool = False) -> None:
        """Note that the run used the web, a person or a user's agent. With `broken`, that failed or was refused."""
        if not self.journal.has(key := "outside/broken" if broken else "outside/called"):
            self.journal.put(key, {})

    def limits(self, seconds: float | None = None) -> Limits:
        return Limits(self.meter.seconds(seconds or self.settings.program_seconds), self.settings.program_memory_mb)

    def execute(self, run: Callable[[str, Workspace, Limits], Execution], text: str) -> Execution:
        """Run a program or a command that may change files. `run` is the sandbox's `run_python` or `run_shell`."""
        limits = self.limits()
        if not self.task.workspace:
            return self.in_time(run(text, self.workspace, limits))
        return self.in_time(
            run_in_working_copy(self.workspace, self.changes, self.sandbox, lambda copy: run(text, copy, limits))
        )

    def in_time(self, execution: Execution) -> Execution:
        """Return the execution, or raise OutOfTimeError if the run's deadline cut it short. A resume retries it."""
        if not execution.ok:
            self.meter.seconds(1)
        return execution

    @property
    def place(self) -> str:
        """The scope and the number of actions so far, which are the same when the node runs again."""
        return f"{self.scope}/{self._actions}"

    def next_action(self, identity: Any) -> str:
        """Move on to the node's next tool call or program, and give its key in the journal."""
        self._actions += 1
        return f"{ACTIONS}{self.place}/{digest(identity)}"

    def has_done(self, identity: Any) -> bool:
        """Whether the journal has the node's next action, from before the run was interrupted."""
        return self.journal.get(f"{ACTIONS}{self.scope}/{self._actions + 1}/{digest(identity)}") is not None

    def ending(self, effect: str | None) -> Effect:
        """Upload the run's files, and return the `Effect` with which to journal the end of an action."""
        self.files.send()  # First, or another machine could skip the action and lack its files.
        return Effect(self.journal, effect)

    def run_program(self, agent: str, code: str, execute: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        """Get a program's `ok` and `output`, from the journal if this node ran it before it was cut short."""
        if (done := self.journal.get(key := self.next_action(code))) is None:
            raise_if_stopped()
            started, done = time.time(), execute()
            program = TracedProgram(code=code, output=done["output"], ok=done["ok"], agent=agent, turn=self.turn)
            self.ending(None).finish(done["output"], {key: {**done, "at": started, "program": program.model_dump()}})
        return done

    def shortened(self, text: str, limit: int = LONGEST_OUTPUT) -> str:
        """Return the text, or if it is too long, its start and end and the name of a file that holds all of it."""
        text = storable(text)
        return text if len(text) <= limit else clip(text, limit, f"{OUTPUTS}/{self.files.keep(text)}")

    def stream(self, message: BaseMessage) -> None:
        """Put a message on the graph's `messages` stream now, and not only when the node ends."""
        if is_new_to_the_stream(message.id):
            push_message(message, state_key=None)

    def announce(self, kind: Kind, role: str, text: str) -> None:
        spent = self.meter.spent
        event = Event(
            kind=kind,
            run_id=self.state["run_id"],
            role=role,
            text=text,
            calls=spent.calls,
            tokens=spent.tokens,
            cost_usd=spent.cost_usd,
        )
        if kind != "token":  # A program gets those from the `messages` stream.
            self._write(event)
        if self.services.listener:
            self.services.listener(event)

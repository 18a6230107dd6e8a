"""The `Learner` base class, with what its hooks receive (`Situation`) and return (`Advice`, `Answer`, `Action`)."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol

from pydantic import BaseModel

from evomagentic.core.episode import LogEvent
from evomagentic.core.ledgers import Step, Turn
from evomagentic.core.task import Task
from evomagentic.core.tool_spec import ToolSpec
from evomagentic.core.trace import Trace, TracedMessage

if TYPE_CHECKING:
    from langchain_core.tools import BaseTool
    from sqlalchemy import Connection

TEACHER = "teacher"
"""The role whose model writes what is learned: `--teacher`, or else the coder's."""

Mode = Literal["on", "off", "steady"]
"""How `learn="auto"` sets a built-in learner for one run. `steady` is on, but does not explore."""


class Store(Protocol):
    """A learner's own JSON values, for one namespace and subject."""

    @property
    def namespace(self) -> str: ...

    @property
    def subject(self) -> str | None: ...

    @property
    def connection(self) -> "Connection":
        """The home's database, for a learner with tables of its own."""

    def get(self, key: str, default: Any = None) -> Any: ...

    def put(self, key: str, value: Any) -> None:
        """None removes the key."""


class Workshop(Protocol):
    """The models and the sandbox that a learner may use. Model calls are counted and budgeted."""

    def say(self, text: str) -> None:
        """Show the user a message."""

    def ask(self, role: str, text: str) -> str | None:
        """The reply of a role's model, or None if it gives none."""

    def ask_for(self, role: str, text: str, schema: dict[str, Any]) -> dict[str, Any] | None:
        """Ask a role's model for a JSON object with the schema's required keys. `text` has to describe it too."""

    def next_message(self, trace: Trace) -> TracedMessage | None:
        """What the agent's model would say or call next in a conversation, or None. No tool is called."""

    def can_ask(self) -> bool:
        """Whether there is a model, and learning has tokens left to spend on it."""

    def is_local(self, role: str) -> bool:
        """Whether a role's model is a `local` or an Ollama one, which is free to call and likely to be small."""

    @property
    def sandbox(self) -> str:
        """A sentence that tells a model what its programs can use."""

    def run_python(self, code: str, files: Mapping[str, bytes], seconds: float | None = None) -> tuple[bool, str]:
        """Run a program in the sandbox, in a throwaway folder with these files. Gives its success and its output."""

    def make_files(
        self, code: str, files: Mapping[str, bytes], seconds: float | None = None
    ) -> tuple[bool, str, dict[str, bytes]]:
        """As `run_python`, and also gives the files that the program made, by their relative paths."""

    def solve(self, text: str, files: Sequence[Path] = ()) -> str | None:
        """The built-in team's verified answer, with no learner and none of the user's tools. No run is recorded."""


class PlannedCall(BaseModel, frozen=True):
    """A call of one of the user's tools, for the host to make."""

    name: str
    args: dict[str, Any] = {}


class Action(BaseModel, frozen=True):
    """One step that a learner takes in the model's place.

    With `calls`, the host makes them and asks again. With `reply`, the request is done. With neither, the learner has
    declined, and the model goes on from the calls already made.
    """

    calls: tuple[PlannedCall, ...] = ()
    together: bool = False
    """Whether the calls go out in one message, in parallel. Otherwise they are made in order, until one fails."""
    by: Literal["skill", "read_ahead", "policy"] = "skill"
    """The kind of learner, which the trace records as each call's `agent`, or as `reply_by`."""
    reply: str | None = None
    """The final reply. If the trace has an `output_schema`, it is JSON that fits it."""
    model: Literal["main", "cheap"] = "main"
    """With neither calls nor a reply: the model to ask."""
    finished: bool = False
    """With neither calls nor a reply: it has made all the request's calls, and the model only has to word the reply."""
    reason: str = ""
    """Why it declined or acted. `runs why` shows it."""
    source: str = ""
    """For `result.used.skill`. By default, the learner's name."""
    state: dict[str, Any] = {}
    """JSON that a learner of your own needs at its next step. It finds it in `situation.action`."""
    learner: str = ""
    """Set by the service: the learner that gave it."""
    reasons: dict[str, str] = {}
    """Set by the service: the reason of each learner that had something to say at this step."""

    @property
    def declined(self) -> bool:
        return not self.calls and self.reply is None

    @property
    def next_calls(self) -> tuple[PlannedCall, ...]:
        """The calls of the next message."""
        return self.calls if self.together else self.calls[:1]


@dataclass(frozen=True)
class Situation:
    """What a learner's hook is told about the run so far."""

    run_id: str
    task: Task
    task_type: str
    inputs: tuple[str, ...]
    """The name and the first line of each file."""
    files: Mapping[str, Path]
    """The run's own copies of the attachments, by name."""
    standalone: bool
    """Whether the task has only its text and attachments: no workspace, check or conversation."""
    recalled: Sequence[str]
    """The sources of the advice so far."""
    agents: Mapping[str, str]
    """The agents that the manager may choose from, with their descriptions."""
    turns: Sequence[Turn]
    frozen: bool
    store: Store
    workshop: Workshop
    query: str | None = None
    """Set when an agent searches memory or is about to be lent tools: that agent's instruction."""
    harmless: Collection[str] = ()
    """The agents that have none of the user's tools with side effects. Experiment only with these."""
    mode: Mode = "on"
    trace: Trace | None = None
    """The conversation so far: the request, its clock and instructions, the earlier messages and the calls made."""
    steps_left: int | None = None
    """For `act`: how many more messages with tool calls the app's limits allow, with room left for the reply."""
    calls_left: int | None = None
    """For `act`: how many more tool calls they allow."""
    tools: Sequence[ToolSpec] = ()
    """For `act`: the user's tools."""
    action: Action | None = None
    """For `act`: this learner's previous step in the run, if it has taken one."""


class Selection(BaseModel, frozen=True):
    """The learners that `auto` chose for a run."""

    learners: str
    reason: str
    modes: dict[str, Mode]


class Advice(BaseModel, frozen=True):
    """Text for the prompts of one run."""

    text: str
    role: str | None = None
    """An agent's name, or `manager` for the first plan. None is everyone."""
    agent: str | None = None
    """For the manager: the agent to suggest."""
    sources: tuple[str, ...] = ()
    """Ids for `result.used.memories`. By default, the learner's name."""
    standing: bool = False
    """Whether it is the same for every request, as rules are. A conversation gets it once, and again if it changes."""


class Answer(BaseModel, frozen=True):
    """A learner's answer to a whole task. It is verified as the team's would be."""

    text: str
    work: str = ""
    """How the answer was reached, for the critic to read."""
    source: str = ""
    """For `result.used.skill`. By default, the learner's name."""
    trusted: bool = False
    """Whether it skips the critic. The middleware and `Learning` use only trusted answers."""
    files: dict[str, bytes] = {}
    """Files to deliver with it, by their relative paths."""


class Learner:
    """The base class for a learner of your own. Override the hooks that you need, and pass it in `learners=[...]`.

    One object serves all runs and threads, so keep state in the `store` that the hooks are given. An error in a hook is
    reported, and the run goes on as if the hook had returned nothing.

    Example:
        >>> class LastNote(Learner):
        ...     def learn(self, event, store):
        ...         if event.outcome and event.outcome.note:
        ...             store.put("note", event.outcome.note)
        ...
        ...     def recall(self, situation):
        ...         return [Advice(text=situation.store.get("note", ""))]
        >>> graph = build_graph(learners=[LastNote()])
    """

    @property
    def name(self) -> str:
        """The key under which its stored values and its position in the log are kept. By default, the class's name."""
        return type(self).__name__

    def recall(self, situation: Situation) -> Sequence[Advice]:
        """Give text for the run's prompts, before the work starts."""
        return ()

    def answer(self, situation: Situation) -> Answer | None:
        """Answer the whole task, or return None. If the answer is rejected, the team takes the task."""
        return None

    def act(self, situation: Situation) -> Action | None:
        """Take the next step in the model's place. None leaves it to the next learner.

        A learner of your own is asked before the work, and after each of its own steps.
        """
        return None

    def tools(self, situation: Situation) -> Sequence["BaseTool"]:
        """Lend the coder or the researcher tools for one turn. They are treated as the user's are."""
        return ()

    def reroute(self, situation: Situation, proposal: Step) -> Step | None:
        """Give the manager's proposed step to another of `situation.agents`, or return None to keep it."""
        return None

    def learn(self, event: LogEvent, store: Store) -> None:
        """Apply one event, quickly and with no model call.

        What is written to `store` is committed together with the event's number, so it happens exactly once. After an
        error the event comes again, and later ones wait.
        """

    def study(self, store: Store, workshop: Workshop) -> None:
        """Do the slow part of learning, after the answer has been given. Each `put` is committed at once."""

    def overrides(self, hook: str) -> bool:
        return getattr(type(self), hook) is not getattr(Learner, hook)

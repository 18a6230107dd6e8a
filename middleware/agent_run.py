"""One request to a user's agent: its progress in the agent's state, its trace, and its record."""

import json
import secrets
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, NotRequired

from langchain.agents.middleware.types import AgentState, OmitFromInput, PrivateStateAttr
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langgraph.channels import UntrackedValue
from langgraph.config import get_config
from langgraph.runtime import Runtime
from pydantic import Field
from sqlalchemy import bindparam, select

from evomagentic.backends.models.prompt import digest
from evomagentic.backends.storage.database import repeatable
from evomagentic.backends.storage.log import Log
from evomagentic.backends.storage.runs import RUNNING
from evomagentic.backends.storage.tables import runs
from evomagentic.core.clipping import storable
from evomagentic.core.context import narrow, signed_in, subject_of
from evomagentic.core.errors import InputError
from evomagentic.core.result import Result
from evomagentic.core.settings import Settings
from evomagentic.core.trace import BY_SKILL, Trace
from evomagentic.learning.advice import APPENDED_START
from evomagentic.learning.conversation import trace_of
from evomagentic.learning.host import Host, RequestProgress
from evomagentic.learning.hosted_request import HostedRequest
from evomagentic.learning.messages import Message, ToolCall, from_langchain, plain
from evomagentic.middleware.approvals import checkpointer_of, decisions_on
from evomagentic.middleware.surroundings import RESULT, ResultChannel, Surroundings

_EDIT_NOTICE_END = "\n\nTool response:\n"
_LAST_MESSAGE = "last_message"
"""The key in a run's options for its last message's id, so that a run resumed after a crash is not recorded twice."""
_STORED = select(runs.c.namespace, runs.c.subject, runs.c.status, runs.c.options).where(runs.c.id == bindparam("run"))


class LearningState(AgentState[Any]):
    result: NotRequired[Annotated[Any, ResultChannel(Result, guard=False), OmitFromInput]]
    learning_progress: NotRequired[Annotated[dict[str, Any] | None, PrivateStateAttr]]
    learning_unpaused: NotRequired[Annotated[bool, UntrackedValue(bool, guard=False), PrivateStateAttr]]
    """Set at each step and never checkpointed, so its absence shows that the run has been resumed."""


class AgentProgress(RequestProgress):
    request_id: str | None
    """The id of the user's message."""
    messages: int = 0
    """How many messages the model and the learners have given for this request."""
    checkpoint_id: str = ""
    """The checkpoint from which the latest of those messages was made."""
    decisions: dict[str, dict[str, Any]] = Field(default_factory=dict)
    """A reviewer's decisions on tool calls, keyed by `step/index of the call`."""
    output_tools: list[str] = Field(default_factory=list)
    """The names of the tools whose calls only carry structured output."""
    has_record: bool = False


class AgentRun(HostedRequest):
    """A request to a `create_agent` agent. Each hook of the middleware rebuilds it from the agent's state."""

    progress: AgentProgress

    def __init__(self, host: Host, state: Mapping[str, Any], runtime: Runtime[Any]) -> None:
        self.host, self._runtime, self._config = host, runtime, get_config()
        self._messages: Sequence[BaseMessage] = state["messages"]
        self.surroundings = Surroundings(self._config, state)
        request, stored = _last_request(self._messages), state.get("learning_progress")
        goes_on = stored and "messages" in stored and (request is None or _id_of(request) == stored["request_id"])
        progress = AgentProgress.model_validate(stored) if goes_on else None
        user = signed_in(runtime.server_info and runtime.server_info.user, host.settings)
        if progress and user and user != progress.model_dump(include={"namespace", "subject"}):
            progress = None  # A server's caller can edit the state.
        super().__init__(host, progress or self._opened(request))
        if progress and "learning_unpaused" not in state:
            self._note_decisions(state)

    def _opened(self, request: BaseMessage | None) -> AgentProgress:
        settings, request_id, run_id = self._owner(), _id_of(request) if request else None, None
        if not (checkpointer_of(self._config) and request_id):
            return AgentProgress.opened(settings, request_id=request_id)
        # If a crash loses the first checkpoints, the resumed run finds its journal under the same id.
        thread = str(self._config["configurable"].get("thread_id"))
        same = digest([settings.namespace, thread, request_id, len(self._messages)])[:12]
        scratch = self.host.scratch((settings.namespace, settings.subject, same))
        scratch.advice = scratch.earlier = scratch.view = scratch.shown = None
        with self.host.guard("find the run", scratch.patience):
            run_id = same if (stored := self._stored(same)) is None or stored.status == RUNNING else None
        progress = AgentProgress.opened(settings, run_id, request_id=request_id)
        self.host.scratch((settings.namespace, settings.subject, progress.run_id)).patience = scratch.patience
        return progress

    def _owner(self) -> Settings:
        """The run's settings, with its namespace and subject. The context's other keys are the app's own."""
        operator, context, server = self.host.settings, self._runtime.context, self._runtime.server_info
        if user := signed_in(server and server.user, operator):
            return narrow(operator, user)
        given = {
            name: context.get(name) if isinstance(context, Mapping) else getattr(context, name, None)
            for name in ("namespace", "subject")
        }
        given = {name: str(value) for name, value in given.items() if value is not None}
        try:
            settings = narrow(operator, given)
        except InputError as error:
            settings = narrow(operator, {"namespace": given.get("namespace")})
            self.host.warn(f"{error} The run gets the namespace's rules, and belongs to nobody.")
            return settings.model_copy(update={"subject": f"run={secrets.token_hex(8)}"})
        return settings.model_copy(update={"subject": subject_of(settings, context, self._config["configurable"])})

    @repeatable
    def _stored(self, run_id: str) -> Any:
        with self.host.home.engine.connect() as connection:
            return connection.execute(_STORED, {"run": run_id}).first()

    def _note_decisions(self, state: Mapping[str, Any]) -> None:
        """After a resume, record any decisions that a reviewer made on the latest tool calls."""
        progress, turn = self.progress, self._turn
        self.scratch.advice = None  # A rule may have been stated while it was paused.
        steps = [place for place, message in enumerate(turn) if isinstance(message, AIMessage)]
        if not steps or not isinstance(last := turn[steps[-1]], AIMessage) or not last.tool_calls:
            return
        earlier_gap, progress.gap = progress.gap, "a reviewer's decision on a call is not known"
        with self.guard("read the reviewer's decisions"):
            results = [message for message in turn[steps[-1] :] if isinstance(message, ToolMessage)]
            found = decisions_on(last, results, state, self._config, progress.checkpoint_id)
            progress.decisions |= {f"{len(steps) - 1}/{place}": decision for place, decision in found.items()}
            progress.gap = earlier_gap if all(found.values()) else progress.gap

    def place_in(self, messages: Sequence[BaseMessage]) -> int | None:
        """The index of the user's request among `messages`, or None if it is not there."""
        asked = (place for place in reversed(range(len(messages))) if messages[place].type == "human")
        return next((place for place in asked if _id_of(messages[place]) == self.progress.request_id), None)

    @property
    def _turn(self) -> Sequence[BaseMessage]:
        """The agent's messages and their results since the request."""
        place = self.place_in(self._messages)
        return [m for m in self._messages[0 if place is None else place + 1 :] if m.type in ("ai", "tool")]

    def view_of(self, messages: Sequence[BaseMessage], place: int, tools: Sequence[Any], **more: Any) -> Trace:
        """Build the trace of what the model is shown, less this request's calls. `messages[place]` is the request."""
        known = self.scratch.view
        # A long conversation is read once for a request, and not at each of its steps.
        earlier = [m for m in messages[:place] if m.type == "system"] if known else self._read(messages[:place])
        told = [m for m in messages[place + 1 :] if m.type in ("human", "system")]
        given = [*earlier, messages[place], *(from_langchain(m)._replace(added=True) for m in told)]
        view = trace_of(given, tools, context=self._runtime.context, **self.about, **more)
        guarded, all_wait = self.surroundings.guarded_tools, self.surroundings.pauses_before_tools
        specs = [spec for spec in view.tools if spec.name not in self.progress.output_tools]
        specs = [s.model_copy(update={"needs_approval": True}) if all_wait or s.name in guarded else s for s in specs]
        return view.model_copy(update={"tools": tuple(specs), "history": known.history if known else view.history})

    def note_shown(self, messages: Sequence[BaseMessage]) -> None:
        """Note how the request's calls and results look in what the model is sent. Older ones may be left out."""
        shown = [m for m in messages[(self.place_in(messages) or 0) + 1 :] if m.type in ("ai", "tool")]
        for own, other in zip(reversed(self._turn), reversed(shown), strict=False):
            if own.type == other.type:
                self.scratch.seen_as.setdefault(_content_of(own), other)

    def _as_the_model_knows(self, turn: Sequence[BaseMessage], is_masked: bool) -> list[BaseMessage]:
        """The turn without what other middleware kept from the model, since learning may send it to that model."""
        known = [self.scratch.seen_as.get(_content_of(message), message) for message in turn]
        is_masked = is_masked or [*map(_content_of, known)] != [*map(_content_of, turn)]
        return [*known[:-1], self.scratch.said] if is_masked and self.scratch.said and turn[-1].type == "ai" else known

    def trace(self) -> Trace:
        """The request's trace so far."""
        view, turn, place = self.scratch.view, self._turn, self.place_in(self._messages)
        gap = "" if view else "the model was not shown the request as it stood"
        if view is None:
            view = trace_of(self._messages[: 0 if place is None else place + 1], **self.about)
        if place is None or sum(message.type == "ai" for message in turn) != self.progress.messages:
            gap = "the conversation was summarised or added to while the agent worked"
        if not turn:
            return view.model_copy(update={"gap": view.gap or gap})
        turn = self._as_the_model_knows(turn, place is None or view.request != self._messages[place].text.strip())
        steps = trace_of([Message("user"), *self._reviewed(self._read(turn))], view.tools, **self.about)
        return view.model_copy(update={"calls": steps.calls, "reply": steps.reply, "gap": view.gap or gap or steps.gap})

    def _read(self, messages: Sequence[BaseMessage]) -> list[Message]:
        """Convert LangChain's messages. A tool call that only carries structured output becomes the reply."""
        read, carriers = [], set[str]()
        for message in (from_langchain(given, with_usage=False) for given in messages):
            if output := [call for call in message.calls if call.name in self.progress.output_tools]:
                carriers |= {call.id for call in output}
                calls = tuple(call for call in message.calls if call not in output)
                message = message._replace(text=json.dumps(output[0].args, ensure_ascii=False), calls=calls)
            if message.call_id not in carriers:
                read.append(message)
        return read

    def _reviewed(self, turn: Sequence[Message]) -> Iterator[Message]:
        """Apply a reviewer's decisions to a turn. An edit counts as a refused call and an approved replacement."""
        step, decided = -1, dict[str, dict[str, Any]]()
        for message in turn:
            if message.role == "assistant":
                step, calls = step + 1, list[ToolCall]()
                decided = {c.id: self.progress.decisions.get(f"{step}/{n}", {}) for n, c in enumerate(message.calls)}
                for call in message.calls:
                    edit = decided[call.id].get("edited_action")
                    calls += (
                        [call, ToolCall(f"{call.id}/edited", edit["name"], plain(edit["args"]))] if edit else [call]
                    )
                yield message._replace(calls=tuple(calls))
            elif (kind := decided.get(message.call_id, {}).get("type")) in ("reject", "edit"):
                yield Message("tool", call_id=message.call_id, status="refused")
                if kind == "edit":
                    text = message.text.split(_EDIT_NOTICE_END, 1)[-1]
                    yield message._replace(text=text, call_id=f"{message.call_id}/edited", approved=True)
            else:
                yield message._replace(approved=True) if kind == "approve" else message

    def open_record(self) -> None:
        """Store the unfinished run before a call is journalled, so that forgetting its subject finds the journal."""
        if checkpointer_of(self._config) and not self.progress.has_record:
            with self.guard("open the run's record"), self.host.home.engine.begin() as connection:
                run = self.finished(self.trace())
                run.store(connection, Log(self.host.home.engine, self.settings.namespace), RUNNING)
                self.progress.has_record = True

    def checkpointed(self) -> dict[str, Any]:
        """Count a step, and return the update to the agent's state."""
        info = self._runtime.execution_info
        self.progress.messages += 1
        self.progress.checkpoint_id = (info and info.checkpoint_id) or ""
        update = {"learning_progress": self.progress.model_dump(mode="json"), "learning_unpaused": True}
        return update | ({RESULT: None} if self.surroundings.may_give_result else {})

    def finish(self, data: Any) -> Result:
        """Record the run, and have it learned from. `data` is the agent's structured response."""
        last, trace, steps = self._messages[-1] if self._messages else AIMessage(""), self.trace(), self.progress.steps
        if isinstance(last, ToolMessage) and not trace.reply:  # A tool's result went straight to the user.
            trace = trace.model_copy(update={"reply": from_langchain(last).text})
            if (action := steps.previous) and action.by == BY_SKILL and action.calls and last.status == "success":
                steps.skill = action.source if action.calls == action.next_calls else None
        given = {"data": data, **({"answer": last.text} if last.type == "ai" and data is None else {})}
        run = replace(self.finished(trace, **{_LAST_MESSAGE: last.id}), within=self.surroundings.outer_run)
        with self.guard("find the run"):
            if checkpointer_of(self._config) and (stored := self._stored(trace.run_id)):
                is_own = (stored.namespace, stored.subject) == (self.progress.namespace, self.progress.subject)
                if is_own and stored.options.get(_LAST_MESSAGE, "") == last.id:
                    return run.result.model_copy(update=given)
                if not is_own or stored.status != RUNNING:  # It was forked from a checkpoint of a finished run.
                    renamed = {"run_id": secrets.token_hex(6)}
                    run = replace(
                        run, trace=run.trace.model_copy(update=renamed), result=run.result.model_copy(update=renamed)
                    )
        self.record(run)
        return run.result.model_copy(update=given)


def _content_of(message: BaseMessage) -> Hashable:
    return message.text, str(getattr(message, "tool_calls", "")), getattr(message, "tool_call_id", "")


def _last_request(messages: Sequence[BaseMessage]) -> BaseMessage | None:
    """The user's last message, skipping any that middleware added in the user's role, such as a summary."""
    return next((m for m in reversed(messages) if m.type == "human" and "lc_source" not in m.additional_kwargs), None)


def _id_of(request: BaseMessage) -> str:
    """A message's id. A deep agent leaves some without one, and they get a digest of their text, less any advice."""
    return request.id or digest(storable(request.text.partition(APPENDED_START)[0]))

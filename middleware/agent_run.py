"""One request to a user's agent, as one of the middleware's hooks sees it."""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolCall, ToolMessage
from langgraph.config import get_config
from langgraph.runtime import Runtime
from sqlalchemy import bindparam, delete, select

from evomagentic.backends.models.caller import BudgetMeter
from evomagentic.backends.models.prompt import digest
from evomagentic.backends.storage.database import repeatable
from evomagentic.backends.storage.log import Log
from evomagentic.backends.storage.runs import RUNNING
from evomagentic.backends.storage.tables import journal, runs
from evomagentic.core.context import narrow, signed_in, subject_of
from evomagentic.core.episode import FACT_ID
from evomagentic.core.learner import Action, Advice, Mode
from evomagentic.core.ledgers import ASSISTANT
from evomagentic.core.redaction import redact
from evomagentic.core.result import Result, Used
from evomagentic.core.settings import Settings
from evomagentic.core.task import Task
from evomagentic.core.trace import Trace
from evomagentic.core.usage import total
from evomagentic.learning.hosted_runs import HOST, MIDDLEWARE, SHADOW, SKILL_CALL, HostedRun, with_tools
from evomagentic.learning.service import LearningRequest
from evomagentic.middleware import shadow
from evomagentic.middleware.agent_state import RunProgress
from evomagentic.middleware.approvals import checkpointer_of, decisions_on
from evomagentic.middleware.host import Host
from evomagentic.middleware.tracing import (
    SKILL_MESSAGE,
    ModelView,
    calls_in,
    id_of,
    last_request,
    place_of,
    plain_text,
    steps_in,
    view_of,
)
from evomagentic.runtime.run import clock
from evomagentic.skills.procedures.learner import Procedures
from evomagentic.skills.procedures.runs import SKILL

_LAST_MESSAGE = "last_message"
"""The key in a run's options by which the same ending is known again, as after a crash."""
_STORED = select(runs.c.namespace, runs.c.subject, runs.c.status, runs.c.options).where(runs.c.id == bindparam("run"))


class AgentRun:
    """It is made anew for each hook, from the agent's state."""

    def __init__(self, host: Host, state: Mapping[str, Any], runtime: Runtime[Any]) -> None:
        self.host = host
        self._messages: Sequence[BaseMessage] = state["messages"]
        self._config = get_config()
        self._runtime = runtime
        request, stored = last_request(self._messages), state.get("learning_progress")
        goes_on = stored and (request is None or id_of(request) == stored["request_id"])
        self.progress = RunProgress.model_validate(stored) if goes_on else self._opened(request)
        user = signed_in(runtime.server_info and runtime.server_info.user, host.settings)
        if user and user != self.progress.model_dump(include={"namespace", "subject"}):
            self.progress = self._opened(request)  # A server's caller can edit the state.
        self.settings = host.settings.model_copy(update=self.progress.model_dump(include={"namespace", "subject"}))
        self._key = self.progress.namespace, self.progress.subject, self.progress.run_id
        self.scratch = host.scratch(self._key)
        self.meter = BudgetMeter(self.settings, self.progress.usage, 0)
        if goes_on and "result" not in state:
            self._note_decisions(state)

    def _opened(self, request: BaseMessage | None) -> RunProgress:
        settings, request_id = self._owner(), id_of(request) if request else None
        run_id = secrets.token_hex(6)
        if checkpointer_of(self._config) and request_id and self.host.is_up:
            # If a crash loses the first checkpoints, the resumed run finds its journal under the same id.
            thread = str(self._config["configurable"].get("thread_id"))
            same = digest([settings.namespace, thread, request_id, len(self._messages)])[:12]
            with self.host.guard("find the run"):
                run_id = same if (stored := self._stored(same)) is None or stored.status == RUNNING else run_id
        owner = {"namespace": settings.namespace, "subject": settings.subject}
        return RunProgress(run_id=run_id, time=clock(settings), request_id=request_id, **owner)

    def _owner(self) -> Settings:
        """Of the context only `namespace`, `subject` and `user_id` are read. The rest is the app's own."""
        operator, context, server = self.host.settings, self._runtime.context, self._runtime.server_info
        if user := signed_in(server and server.user, operator):
            return narrow(operator, user)
        given = {
            name: context.get(name) if isinstance(context, Mapping) else getattr(context, name, None)
            for name in ("namespace", "subject")
        }
        settings = narrow(operator, {name: str(value) for name, value in given.items() if value is not None})
        return settings.model_copy(update={"subject": subject_of(settings, context, self._config["configurable"])})

    @repeatable
    def _stored(self, run_id: str) -> Any:
        with self.host.home.engine.connect() as connection:
            return connection.execute(_STORED, {"run": run_id}).first()

    def _note_decisions(self, state: Mapping[str, Any]) -> None:
        """The run has been resumed, perhaps with a reviewer's answer on the latest calls."""
        progress, steps = self.progress, steps_in(self._since_request)
        if not steps or not steps[-1][0].tool_calls:
            return
        was_learnable, progress.learnable = progress.learnable, False
        with self.host.guard("read the reviewer's decisions"):
            found = decisions_on(*steps[-1], state, self._config, progress.checkpoint_id)
            progress.decisions |= {f"{len(steps) - 1}/{place}": decision for place, decision in found.items()}
            progress.learnable = was_learnable and all(found.values())

    @cached_property
    def _place(self) -> int | None:
        return place_of(self.progress.request_id, self._messages)

    @property
    def _since_request(self) -> Sequence[BaseMessage]:
        return self._messages if self._place is None else self._messages[self._place + 1 :]

    @property
    def _view(self) -> ModelView:
        if self.scratch.view or self._place is None:
            return self.scratch.view or ModelView()
        return view_of(self._messages, self._place, (), "")

    def recall(self) -> str:
        """The rules and notes that apply, for the system prompt."""
        if self.scratch.advice is None and self.host.is_up and not self.host.shadow:
            request = replace(self._learning_request(self.scratch.model), notify=self._recall_failed)
            given = self.host.advisers(self.settings.namespace).advise(request)
            self.scratch.advice = [advice for advice in given if advice.role in (None, ASSISTANT)]
        return "\n\n".join(advice.text for advice in self._advice)

    def _recall_failed(self, text: str) -> None:
        """A rule may have been missed, so no skill may take the request."""
        self.progress.learnable = False
        self.host.notify(text)

    @property
    def _advice(self) -> list[Advice]:
        return self.scratch.advice or []

    @property
    def _used(self) -> list[str]:
        return list(dict.fromkeys(source for advice in self._advice for source in advice.sources))

    def _learning_request(self, model: Any, mode: Mode = "on") -> LearningRequest:
        view = self._view
        return LearningRequest(
            run_id=self.progress.run_id,
            task=Task(text=view.request),
            settings=self.settings,
            workshop=lambda name: self.host.workshop(model, self.meter),
            # With memory off, what users said is still given, and the team's experiences are not.
            modes={"memory": "off", Procedures.name: mode},
            standalone=not (view.history or view.instructions or view.has_media),
            recalled=self._used,
            agents=lambda: {ASSISTANT: "the app's own agent"},
            notify=self.host.notify,
        )

    def _trace(self, reply: str = "") -> tuple[Trace, bool]:
        """So far, and whether it shows all that happened."""
        view, progress = self._view, self.progress
        calls, whole = calls_in(self._since_request, progress)
        stated = [advice.text for advice in self._advice if all(map(FACT_ID.fullmatch, advice.sources))]
        trace = Trace(
            run_id=progress.run_id,
            request=view.request,
            time=progress.time,
            subject=progress.subject,
            instructions=(*view.instructions, *stated),
            history=view.history,
            calls=tuple(calls),
            reply=reply,
        )
        is_seen = self.scratch.view is not None and self._place is not None and not view.has_media
        return with_tools(trace, view.tools), whole and is_seen and progress.learnable

    def skill_message(self, may_reply: bool) -> AIMessage | None:
        """A skill's next call or its reply. None leaves the step, and all that follow, to the model.

        Args:
            may_reply: False if the reply has to be structured, which only the model can do.
        """
        progress = self.progress
        action, progress.action = progress.action, None
        if self.host.shadow or not self.host.is_up or (progress.steps and action is None):
            return None
        trace, whole = self._trace()
        if not whole or any(call.status == "refused" for call in trace.calls):
            return None
        if not progress.planned or trace.calls[-1].status != "ok":
            action = self._next_action(trace, action, may_reply)
            progress.planned = list(action.calls) if action else []
        if action is None or action.declined:
            progress.declined = redact(f"The skill {action.source} passed it on: {action.reason}.") if action else ""
            return None
        name = digest([progress.run_id, progress.steps])
        about: dict[str, Any] = {"id": SKILL_MESSAGE + name[:32], "response_metadata": {"skill": action.source}}
        if not progress.planned:
            progress.skill = action.source
            return AIMessage(action.reply or "", **about) if may_reply else None
        if not progress.steps and checkpointer_of(self._config):
            self._store(HostedRun(trace, self._result(trace), {HOST: MIDDLEWARE}), RUNNING)
        # One call a message, since the calls of one message run side by side.
        progress.action, planned = action, progress.planned.pop(0)
        return AIMessage(
            "", tool_calls=[ToolCall(name=planned.name, args=planned.args, id=SKILL_CALL + name[:20])], **about
        )

    def _next_action(self, trace: Trace, previous: Action | None, may_reply: bool) -> Action | None:
        learning = self.host.learning
        request = self._learning_request(self.scratch.model if may_reply or not previous else None)
        action = learning.act(request, trace, list(self._view.tools.values()), previous)
        # Nothing here could check an answer that is not trusted.
        if action is None and may_reply and (answer := learning.answer(request)) and answer.trusted:
            return Action(reply=answer.text, source=answer.source)
        return action

    def checkpointed(self) -> dict[str, Any]:
        """The state's update after a step."""
        info = self._runtime.execution_info
        self.progress.steps += 1
        self.progress.usage, self.progress.checkpoint_id = self.meter.usage, (info and info.checkpoint_id) or ""
        return {"learning_progress": self.progress.model_dump(mode="json"), "result": None}

    def finish(self, data: Any) -> Result:
        """Record the run, and have it learned from. `data` is the agent's structured response."""
        last = self._messages[-1] if self._messages else AIMessage("")
        trace, whole = self._trace(plain_text(last) if last.type in ("ai", "tool") else "")
        progress, result = self.progress, self._result(trace).model_copy(update={"data": data})
        options = {HOST: MIDDLEWARE, _LAST_MESSAGE: last.id}
        self.host.drop_scratch(self._key)
        if not self.host.is_up:
            return result
        with self.host.guard("record the run"):
            if checkpointer_of(self._config) and (stored := self._stored(progress.run_id)):
                is_own = (stored.namespace, stored.subject) == (progress.namespace, progress.subject)
                if is_own and stored.options.get(_LAST_MESSAGE, "") == last.id:
                    return result
                if not is_own or stored.status != RUNNING:  # It was forked from a checkpoint of a finished run.
                    renamed = {"run_id": secrets.token_hex(6)}
                    trace, result = trace.model_copy(update=renamed), result.model_copy(update=renamed)
            if self.host.shadow:
                options[SHADOW] = self._compared(trace) if whole else None
            learners = [learner.name for learner in self.host.learning.learners if whole and not self.settings.frozen]
            self._store(HostedRun(trace, result, options, None, learners))
            self.host.learn_later(self.settings, result.run_id, self.scratch.model)
        return result

    def _compared(self, trace: Trace) -> Any:
        request, tools = self._learning_request(None, "steady"), self._view.tools
        request = replace(request, settings=self.settings.model_copy(update={"frozen": True}))
        return shadow.compared(
            trace,
            tools,
            lambda so_far, previous: self.host.learning.act(request, so_far, list(tools.values()), previous),
        )

    def _result(self, trace: Trace) -> Result:
        progress = self.progress
        last = self._messages[-1] if self._messages else None
        if progress.action and not progress.planned and isinstance(last, ToolMessage) and last.status == "success":
            progress.skill = progress.action.source  # Its last tool's result went straight to the user.
        skill = progress.skill if all(call.agent == SKILL for call in trace.calls) else None
        return Result(
            run_id=progress.run_id,
            status="done",
            answer=trace.reply,
            reason=f"The skill {skill} served it." if skill else f"The agent answered. {progress.declined}".strip(),
            verified_by="skill" if skill else None,
            rounds=1,
            usage=total(self.meter.usage.values()),
            usage_by_role=self.meter.usage,
            used=Used(memories=self._used, skill=skill),
        )

    @repeatable
    def _store(self, run: HostedRun, status: str | None = None) -> None:
        """A run that is at work has a record only so that its journal is erased if its subject is forgotten."""
        engine = self.host.home.engine
        with engine.begin() as connection:
            run.store(connection, Log(engine, self.settings.namespace), status)
            if status is None and checkpointer_of(self._config):
                connection.execute(delete(journal).filter_by(run_id=run.trace.run_id))

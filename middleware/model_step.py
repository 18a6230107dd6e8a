"""One call of the agent's model: its advice, a learner's step in its place, or the cheap model's try at it."""

import json
import logging
import time
from collections.abc import Sequence
from functools import cache
from typing import Any, cast

from langchain.agents.middleware.types import ExtendedModelResponse, ModelCallResult, ModelRequest, ModelResponse
from langchain.agents.structured_output import AutoStrategy, OutputToolBinding, ToolStrategy
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, SystemMessage
from langgraph.types import Command

from evomagentic.backends.models.content import has_reasoning
from evomagentic.backends.models.inserted_calls import refusal
from evomagentic.backends.models.prices import usage_of
from evomagentic.core.clipping import one_line, storable
from evomagentic.core.learner import Action
from evomagentic.core.trace import BY_READ_AHEAD, ModelCall
from evomagentic.core.usage import Usage
from evomagentic.learning.advice import GIVEN, RUN_ID, Advised, advised, runs_in, with_text
from evomagentic.learning.host import Host
from evomagentic.learning.messages import OURS, call_id
from evomagentic.learning.steps import CHEAP, Limits, message_of
from evomagentic.middleware.agent_run import AgentRun
from evomagentic.middleware.model_proxy import AskCheapModel, ModelProxy

_CUT_OFF = ("length", "max_tokens", "MAX_TOKENS", "content_filter", "refusal", "incomplete")


class ModelStep:
    """One pass through `wrap_model_call`.

    Give `request` to the handler. If that raises `AskCheapModel`, try `cheap_request()`, and fall back to `request`
    unless its outcome `is_usable`. Then pass the response to `ended`.
    """

    def __init__(self, host: Host, request: ModelRequest[Any]) -> None:
        self.request = self._given = request
        self._host = host
        self._run: AgentRun | None = None
        self._advised = Advised("", list(request.messages), "")
        self._schemas: list[Any] = []
        self._is_decided = self._is_cheap = False
        self._learners_message: AIMessage | None = None
        with host.guard("take the request"):
            run = AgentRun(host, request.state, request.runtime)
            host.note_model(run.scratch, request.model)
            self._schemas = _schemas_of(request.response_format)
            run.progress.output_tools = [spec.name for spec in self._schemas]
            self._advised, self._run = self._advice(run), run
            self.request = self._request_for(request.model, self._advised.messages)
        self._started = time.monotonic()

    def _advice(self, run: AgentRun) -> Advised:
        given, scratch, run_id = self._given, run.scratch, run.progress.run_id
        if scratch.advice is None:
            self._update_view(run, _all_messages(given), given.tools)
        advice = scratch.advice if scratch.advice is not None else run.recall(run.trace())
        if scratch.earlier is None:
            earlier = set() if self._host.shadow else runs_in(given.messages) - {run_id}
            scratch.earlier = self._host.earlier_advice(run.settings, earlier, scratch.patience) if earlier else {}
        # If a reply has lost its `response_metadata`, nobody knows which advice it followed.
        unmarked = "unknown" if self._host.has_advised else ""
        return advised(given.messages, run_id, {**scratch.earlier, run_id: advice}, unmarked)

    def _request_for(self, model: BaseChatModel, messages: Sequence[BaseMessage]) -> ModelRequest[Any]:
        """Build the request for the main or the cheap model, with the rules, and with the model behind the proxy."""
        sent: Any = [m if self._is_cheap or CHEAP not in m.response_metadata else _portable(m) for m in messages]
        proxy, system = cast(BaseChatModel, ModelProxy(model, self._intercept, self._said)), self._given.system_message
        return self._given.override(model=proxy, messages=sent, system_message=self._with_rules(system))

    def _with_rules(self, system: SystemMessage | None) -> SystemMessage | None:
        if not (opening := self._advised.opening) or (system and opening in system.text):
            return system
        return cast(SystemMessage, with_text(system, f"\n\n{opening}")) if system else SystemMessage(opening)

    def _intercept(self, messages: Any, tools: Sequence[Any], options: dict[str, Any]) -> AIMessage | Any:
        """Ask the learners, once a step: other middleware may retry the model, or ask it something of its own."""
        run, action = self._run, None
        assert run is not None
        with run.guard("take a step"):
            if run.scratch.said is None and _is_reworded(messages, self.request.messages):
                run.scratch.view = run.scratch.shown = None  # Later middleware may have masked the earlier turns.
            if not isinstance(messages, list) or not self._update_view(run, messages, tools):
                return messages
            run.note_shown(messages)
            if not self._is_decided:
                self._is_decided, action = True, self._decided(run, messages, tools, options)
            # Middleware that comes later may have written the system prompt anew.
            system = messages[0] if isinstance(messages[0], SystemMessage) else None
            messages = [*filter(None, [self._with_rules(system)]), *messages[bool(system) :]]
        if action and action.model == "cheap" and self._may_ask_cheap(run):
            raise AskCheapModel
        self._started = time.monotonic()
        return self._learners_message or messages

    def _said(self, message: AIMessage) -> AIMessage:
        assert self._run is not None
        self._run.scratch.said = message.model_copy()
        return message

    def _update_view(self, run: AgentRun, messages: list[Any], tools: Sequence[Any]) -> bool:
        """Cache the trace of what the model is shown, less the advice. False if `messages` lack the user's request."""
        if not all(hasattr(m, "response_metadata") for m in messages) or (place := run.place_in(messages)) is None:
            return False
        told = [m for number, m in enumerate(messages) if m.type == "system" or (m.type == "human" and number >= place)]
        told, schemas = self._advised.taken_from(told), [spec.json_schema for spec in self._schemas]
        if (shown := ([m.text.strip() for m in told], list(tools), schemas)) != run.scratch.shown:
            schema = {"anyOf": schemas} if len(schemas) > 1 else next(iter(schemas), None)
            view = run.view_of(self._advised.taken_from(messages), place, tools, output_schema=schema)
            run.scratch.view, run.scratch.shown = view, shown
        return True

    def _decided(self, run: AgentRun, messages: list[Any], tools: Sequence[Any], options: dict[str, Any]) -> Action:
        choice, around = options.get("tool_choice"), run.surroundings
        no_calls = None if choice in (None, "auto", "any", "required") else "the app has chosen the model's next tool"
        limits = Limits(
            around.steps_left,
            around.calls_left,
            lambda: no_calls or refusal(self._given.model, messages, options),
            self._schema_objection
            if choice in (None, "auto", "none") or self._schemas
            else lambda _: "a tool has to be called",
        )
        action = run.next_step(run.trace(), limits)
        if not action.declined:
            message = message_of(action, run.progress.run_id, run.progress.messages)
            carriers = [tool.name for tool in tools if getattr(tool, "name", None) in run.progress.output_tools]
            if carriers and not action.calls:
                carrier = {"name": carriers[0], "id": call_id(action.by, message.id), "type": "tool_call"}
                calls = [{**carrier, "args": json.loads(action.reply or "")}]
                message = message.model_copy(update={"content": "", "tool_calls": calls})
            if action.calls and action.by != BY_READ_AHEAD:
                run.open_record()
            self._learners_message = message
        return action

    def _schema_objection(self, reply: str) -> str | None:
        """Why a reply cannot be the agent's structured response, if it has one."""
        if len(self._schemas) > 1:
            return "the model has to choose between several output schemas"
        try:
            for spec in self._schemas:
                OutputToolBinding.from_schema_spec(spec).parse(dict(json.loads(reply)))
        except (ValueError, TypeError):
            return "its reply does not fit the output schema"
        return None

    def _may_ask_cheap(self, run: AgentRun) -> bool:
        """Whether each model accepts the other's messages, so that the main one can take over at any step."""
        main, steps, messages = self._given.model, run.progress.steps, self._given.messages
        if self._host.cheap is None:
            return False
        mains = [m for m in messages if isinstance(m, AIMessage) and CHEAP not in m.response_metadata]
        if getattr(main, "use_previous_response_id", False) or any(map(has_reasoning, mains)):
            objection: str | None = "the conversation holds reasoning that only the main model can read"
        else:
            objection = refusal(main, messages, self._given.model_settings) if self._given.tools else None
        if not objection and any(message.tool_calls for message in mains):
            objection = refusal(self._host.cheap.chat, messages)
        steps.reasons |= {CHEAP: objection} if objection else {}
        return not objection

    def cheap_request(self) -> ModelRequest[Any]:
        """Build the cheap model's request, without the app's `model_settings`, which another provider may refuse."""
        assert self._host.cheap is not None
        self._is_cheap = True
        return self._request_for(self._host.cheap.chat, self._advised.messages).override(model_settings={})

    def is_usable(self, outcome: ModelResponse[Any] | Exception) -> bool:
        """Whether the cheap model's response can be used. If not, the reason is noted for `runs why`."""
        assert self._run is not None and self._host.cheap is not None
        message = None if isinstance(outcome, Exception) else _message_in(outcome)
        if (fault := self._fault_in(outcome)) is None:
            return True
        steps = self._run.progress.steps
        steps.model_calls.append(self._model_call(message))
        steps.reasons[CHEAP] = f"the main model took over, since {self._host.cheap.redact(fault)}"
        self._is_cheap = False
        return False

    def _fault_in(self, outcome: ModelResponse[Any] | Exception) -> str | None:
        if isinstance(outcome, Exception):
            return f"the cheap one failed: {type(outcome).__name__}: {one_line(str(outcome), 200)}"
        message, offered = _message_in(outcome), {getattr(tool, "name", None) for tool in self._given.tools}
        if any(message.response_metadata.get(key) in _CUT_OFF for key in ("finish_reason", "stop_reason", "status")):
            return "the cheap one's reply was cut off"
        if outcome.structured_response is not None:
            return None
        if message.invalid_tool_calls or any(call["name"] not in offered for call in message.tool_calls):
            return "the cheap one made a call that is not valid"
        is_reply = message.text.strip() and not self._schemas
        return None if message.tool_calls or is_reply else "the cheap one gave no usable reply"

    def _model_call(self, message: AIMessage | None) -> ModelCall:
        assert self._run is not None
        model = self._host.cheap.chat if self._is_cheap and self._host.cheap else self._given.model
        about, seconds = message.response_metadata if message else {}, time.monotonic() - self._started
        names = (about.get("model_name"), about.get("model"), getattr(model, "model_name", None))
        name = str(next(filter(None, names), ""))
        return ModelCall(
            model=name,
            usage=usage_of(message, None, self._host.settings.prices, seconds, name) if message else Usage(calls=1),
            step=self._run.progress.messages,
            text=storable(message.text) if message and message.tool_calls else "",
            cheap=self._is_cheap,
        )

    def ended(self, response: ModelResponse[Any]) -> ModelCallResult[Any]:
        """Count the model call, mark its message with the run's id, and save the request's progress in the state."""
        if (run := self._run) is None:
            return response
        with run.guard("note the step"):
            message, steps, given = _message_in(response), run.progress.steps, self._given
            if not (message.id or "").startswith(OURS):
                steps.model_calls.append(self._model_call(message))
                steps.previous, steps.reply_by = steps.previous if self._is_cheap else None, ""
            if not self._is_decided and self._update_view(run, _all_messages(given), given.tools):
                run.progress.gap = "later middleware chose another model, so what that was sent is not known"
                _warn_of_order()
            marks = {RUN_ID: run.progress.run_id, GIVEN: self._advised.digest, CHEAP: self._is_cheap}
            message.response_metadata = {**message.response_metadata, **{k: v for k, v in marks.items() if v}}
            return ExtendedModelResponse(response, Command(update=run.checkpointed()))
        return response


def _all_messages(request: ModelRequest[Any]) -> list[BaseMessage]:
    return [*filter(None, [request.system_message]), *request.messages]


def _is_reworded(sent: Any, given: Sequence[BaseMessage]) -> bool:
    """Whether the conversation that is sent to the model says something other than the one that it was made from."""
    one, other = ([m for m in messages if getattr(m, "type", "system") != "system"] for messages in (sent, given))
    return len(one) != len(other) or any(
        (a.content, getattr(a, "tool_calls", None)) != (b.content, getattr(b, "tool_calls", None))
        for a, b in zip(one, other, strict=True)
        if a is not b
    )


def _message_in(response: ModelResponse[Any]) -> AIMessage:
    return next(message for message in response.result if isinstance(message, AIMessage))


def _portable(message: Any) -> AIMessage:
    """Keep only a reply's text and tool calls, which any provider accepts."""
    return AIMessage(message.text, tool_calls=message.tool_calls, id=message.id)


def _schemas_of(response_format: Any) -> list[Any]:
    """LangChain's descriptions of the schemas that the reply may have."""
    if response_format is None:
        return []
    if hasattr(response_format, "schema_spec"):
        return [response_format.schema_spec]
    schema = response_format.schema if isinstance(response_format, AutoStrategy) else response_format
    return list((schema if isinstance(schema, ToolStrategy) else ToolStrategy(schema)).schema_specs)


@cache
def _warn_of_order() -> None:
    logging.getLogger("evomagentic").warning(
        "A request was neither served nor learned from, since middleware that comes after LearningMiddleware chose "
        "another model or rewrote the request. Put LearningMiddleware last in the list."
    )

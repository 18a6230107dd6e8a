"""`Learning`: the learning service for an agent loop that you wrote yourself."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage

from evomagentic.backends.models.inserted_calls import call_extras, refusal
from evomagentic.backends.models.prices import Prices, cost
from evomagentic.backends.models.prompt import digest
from evomagentic.core.context import clock, narrow, subject_of
from evomagentic.core.errors import InputError
from evomagentic.core.learner import Learner
from evomagentic.core.settings import Settings
from evomagentic.core.trace import ModelCall, Trace
from evomagentic.learning.conversation import trace_of
from evomagentic.learning.host import Host, RequestProgress
from evomagentic.learning.hosted_request import HostedRequest
from evomagentic.learning.steps import Limits, Steps, message_of


class Learning:
    """Makes a loop of your own learn from its requests, with OpenAI's, Anthropic's or LangChain's messages.

    A fault in learning is logged to `evomagentic`, and your loop goes on without it. One object serves all threads.

    Args:
        settings: Name the home and the namespace. By default, those of the environment and `evomagentic.toml`.
        learners: Your own learners, which are asked after the built-in ones.

    Raises:
        InputError: A learner is not a `Learner`, or its name is taken.

    Example:
        >>> learning = Learning(Settings(read_only=["get_order"]))
        >>> while True:
        ...     message = learning.next_step(messages, tools, subject="ann") or ask_the_model(messages)
        ...     messages.append(message)
        ...     if not message.get("tool_calls"):
        ...         break
        ...     messages += [call_the_tool(call) for call in message["tool_calls"]]
        >>> run_id = learning.record(messages, tools, subject="ann")
    """

    def __init__(self, settings: Settings | None = None, *, learners: Sequence[Learner] = ()) -> None:
        self._host = Host(settings, learners)

    def advice(self, messages: Sequence[Any], *, subject: str | None = None) -> str:
        """Get the rules and notes that apply to the last request, as text for your prompt. Empty if there are none.

        Give `next_step` and `record` the messages without this text, since they add it themselves.

        Args:
            messages: The conversation so far, the system prompt included.
            subject: Whom the request is for, such as a customer's id.

        Raises:
            ValueError: A message is in no known form.

        Example:
            >>> advice = learning.advice(messages, subject="ann")
            >>> ask_the_model([*messages, {"role": "system", "content": advice}] if advice else messages)
        """
        request, trace = self._request(messages, (), subject, None, None)
        with request.guard("recall the rules and notes"):
            return "\n\n".join(advice.text for advice in request.recall(trace))
        return ""

    def next_step(
        self,
        messages: Sequence[Any],
        tools: Iterable[Any] = (),
        *,
        subject: str | None = None,
        context: Any = None,
        output_schema: dict[str, Any] | None = None,
        model: Any = None,
    ) -> Any:
        """The assistant's next message, if a learner can give it. None means that you ask your model.

        Args:
            messages: All that your model would be sent, the system prompt included.
            tools: The tools that it would be offered: their definitions, LangChain tools or functions.
            subject: Whom the request is for, such as a customer's id.
            context: Values that the request comes with, such as the signed-in user's email.
            output_schema: The JSON schema that the reply has to fit.
            model: Your model or its name. Some refuse tool calls that they did not make, and then get none.

        Returns:
            A message with tool calls or with the reply, in the form of your own messages.

        Raises:
            ValueError: A message or a tool is in no known form.

        Example:
            >>> message = learning.next_step(messages, tools, subject="ann") or ask_the_model(messages)
        """
        request, trace = self._request(messages, tools := list(tools), subject, context, output_schema)
        with request.guard("take a step"):
            self._host.note_model(request.scratch, model)
            request.recall(trace)
            request.progress.steps.model_calls = list(trace.model_calls)
            form = _form_of(messages, tools)
            no_calls = "one message cannot hold calls for the Responses API" if form == "responses" else None
            action = request.next_step(trace, Limits(no_calls=lambda: no_calls or refusal(model, messages)))
            if not action.declined:
                return _in_form(message_of(action, trace.run_id, len(messages)), form, call_extras(model, messages))
        return None

    def record(
        self,
        messages: Sequence[Any],
        tools: Iterable[Any] = (),
        *,
        subject: str | None = None,
        context: Any = None,
        output_schema: dict[str, Any] | None = None,
    ) -> str:
        """Record the last request, once `messages` ends with its reply. The arguments are those of `next_step`.

        Returns:
            The run's id, which `feedback` takes.

        Raises:
            ValueError: A message or a tool is in no known form. If the database is down, the run is only queued.

        Example:
            >>> feedback(learning.record(messages, tools, subject="ann"), good=True)
        """
        request, trace = self._request(messages, tools, subject, context, output_schema, ends=True)
        with request.guard("record the run"):
            request.recall(trace)
            steps, calls = request.progress.steps, trace.model_calls
            if steps == Steps() and trace.reply:
                # Another process took the steps. A plain message does not say who gave it, so the learners are asked.
                steps.model_calls = list(calls[:-1])
                if request.next_step(trace.model_copy(update={"reply": ""}), Limits()).reply != trace.reply:
                    request.progress.steps = steps = Steps()
            asked = [call for call in calls if not (steps.reply_by and call.step == trace.reply_step)]
            steps.model_calls = [_priced(call, request.settings.prices) for call in asked]
            request.record(request.finished(trace))
        return trace.run_id

    def wait(self) -> None:
        """Block until all recorded requests have been learned from. That otherwise happens in the background.

        Call it before a serverless function returns. If the database is down, it returns and the runs stay queued.
        """
        self._host.wait()

    def _request(
        self, messages: Any, tools: Any, subject: str | None, context: Any, schema: Any, ends: bool = False
    ) -> tuple[HostedRequest, Trace]:
        """Find or open the request by a digest of its conversation, so the caller passes no state between steps."""
        settings = narrow(self._host.settings, {"subject": None if subject is None else str(subject)})
        try:
            known = {"run_id": "", "time": clock(settings), "read_only": settings.read_only}
            trace = trace_of(messages, tools, context=context, output_schema=schema, **known)  # type: ignore[arg-type]
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"Cannot read the conversation or its tools: {error}.") from error
        place = self._host.scratch(digest([settings.subject, [m.text for m in trace.history], trace.request]))
        if place.progress is None or not (trace.calls or trace.model_calls or ends):
            owner = settings.model_copy(update={"subject": subject_of(settings, context, {})})
            place.progress = RequestProgress.opened(owner)
        request, place.progress = HostedRequest(self._host, place.progress), None if ends else place.progress
        return request, trace.model_copy(update=request.progress.model_dump(include={"run_id", "time", "subject"}))


def _priced(call: ModelCall, prices: Prices) -> ModelCall:
    usage = call.usage
    tokens = {**usage.model_dump(), "input_token_details": {"cache_read": usage.cached_tokens}}
    dollars = cost(None, call.model, tokens, prices) if usage.tokens else None
    return call.model_copy(update={"usage": usage.model_copy(update={"cost_usd": dollars})})


def _form_of(messages: Sequence[Any], tools: Sequence[Any]) -> str:
    if any(isinstance(message, BaseMessage | tuple) for message in messages):
        return "langchain"
    definitions = [tool for tool in tools if isinstance(tool, Mapping)]
    if any("input_schema" in tool for tool in definitions):
        return "anthropic"
    return "responses" if any(tool.get("type") == "function" and "name" in tool for tool in definitions) else "openai"


def _in_form(message: AIMessage, form: str, extras: dict[str, Any]) -> Any:
    calls = message.tool_calls
    if form == "langchain":
        return message
    if not calls:
        return {"role": "assistant", "content": message.content}
    if form == "anthropic":
        blocks = [{"type": "tool_use", "id": call["id"], "name": call["name"], "input": call["args"]} for call in calls]
        return {"role": "assistant", "content": blocks}
    functions = [{"name": call["name"], "arguments": json.dumps(call["args"], ensure_ascii=False)} for call in calls]
    written = [{"id": call["id"], "type": "function", "function": f} for call, f in zip(calls, functions, strict=True)]
    return {"role": "assistant", "content": None, "tool_calls": [written[0] | extras, *written[1:]]}

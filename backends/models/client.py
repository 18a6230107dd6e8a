"""Sends one request to one model: retries transient errors, falls back from unsupported features, explains the rest."""

import copy
import random
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import Any

from langchain_core.exceptions import ContextOverflowError
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.messages.ai import UsageMetadata
from langchain_core.runnables import RunnableBinding
from tenacity import AsyncRetrying, RetryCallState, retry_if_exception

from evomagentic.backends.models import tool_text
from evomagentic.backends.models.callbacks import call_config
from evomagentic.backends.models.content import text_of, without_thinking
from evomagentic.backends.models.failures import CallError
from evomagentic.backends.models.model import Model
from evomagentic.backends.models.prices import cost
from evomagentic.backends.models.prompt import Request
from evomagentic.backends.models.replies import Reply, refusal_in, was_cut_off
from evomagentic.core.clipping import one_line
from evomagentic.core.concurrency import sleep, wait, wait_until
from evomagentic.core.errors import (
    EvomagenticError,
    LimitReachedError,
    ModelRefusalError,
    OutageError,
    OutOfTimeError,
    RefusedError,
)
from evomagentic.core.settings import Settings
from evomagentic.core.usage import Usage

FIRST_WAIT = 1.0
LONGEST_WAIT = 300.0

Notify = Callable[[str], None]

_SCHEMA_PARAMETER = r"response_format|text\.format|json_schema|structured output|grammar|invalid format"
_TOOLS_PARAMETER = r"support.{0,30}\btool|\btools?\b.{0,60}(?:not supported|requires)"


class Client:
    """The calls to one model. It is safe to share between runs and threads."""

    def __init__(self, model: Model, settings: Settings) -> None:
        self.model = model
        self.settings = settings

    def prepare(self) -> None:
        """Download and load a local model now, so that no run's time pays for it."""
        if load := getattr(self.model.chat, "load_weights", None):
            load()

    @property
    def priced(self) -> bool:
        return self.usage_of(1, 1).cost_usd is not None

    async def complete(self, request: Request, role: str, deadline: float | None, notify: Notify) -> Reply:
        """The model's reply. `deadline` is on the `time.monotonic` clock, and `notify` is told of each wait and change.

        Raises `ModelRefusalError` if the model declines, `RefusedError` if its server rejects this request,
        `OutageError` if the server cannot be used at all, and `LimitReachedError` if the time or the context is spent.
        """
        sent = request
        while True:
            model = copy.copy(self.model)  # Another run may find out meanwhile what the server lacks.
            retrying = AsyncRetrying(
                retry=retry_if_exception(partial(self._is_retryable, model, sent)),
                wait=_backoff,
                stop=partial(self._gives_up, deadline),
                before_sleep=partial(self._announce_retry, notify),
                sleep=sleep,
                reraise=True,
            )
            retrying._local = SimpleNamespace()  # type: ignore[assignment]  # A run moves between threads.
            try:
                reply: Reply = await retrying(self._send, model, sent, role, deadline)
            except CallError as error:
                if (adapted := self._fallback_request(model, sent, error, notify)) is None:
                    # The cause is left off, since a server's words may hold the key.
                    raise self._user_error(error, retrying.statistics["attempt_number"]) from None
                sent = adapted
            else:
                # Thinking is signed over the fallback request, but the caller continues from its original one.
                return reply if sent is request else replace(reply, message=without_thinking(reply.message))

    async def _send(self, model: Model, request: Request, role: str, deadline: float | None) -> Reply:
        while model.limiter and not model.limiter.acquire(blocking=False) and not _is_past(deadline):
            await sleep(0.01)
        if _is_past(deadline):
            raise OutOfTimeError
        started = time.monotonic()
        try:
            chat, messages, options = _provider_call(model, request)
            config = call_config(request, role, model.redact)
            if model.provider == "local":
                options["deadline"] = deadline  # The local engine stops generating at the deadline.
            waiting = wait if model.provider == "local" else partial(wait_until, deadline)
            message = await waiting(
                lambda: chat.invoke(messages, config, **options), lambda: chat.ainvoke(messages, config, **options)
            )
        except EvomagenticError:
            raise
        except Exception as error:  # noqa: BLE001 - each client has its own errors, and `CallError` sorts them
            if (failure := CallError(error, model.provider)).kind != "malformed_reply":
                raise failure from None
            message = AIMessage("")
        self.model.has_used_tools |= bool(request.tools) and model.native_tools
        usage = self._usage(messages, message, time.monotonic() - started)
        if (reason := refusal_in(message)) is not None:
            raise ModelRefusalError(model.spec, one_line(reason, 400), usage)
        kept, text = tool_text.with_calls_read(message, request)
        return Reply(kept, text, usage, was_cut_off(message))

    def _is_retryable(self, model: Model, request: Request, error: BaseException) -> bool:
        return isinstance(error, CallError) and error.kind == "retryable" and not _lacking(model, request, error)

    def _gives_up(self, deadline: float | None, state: RetryCallState) -> bool:
        too_long = state.upcoming_sleep > LONGEST_WAIT or _is_past(deadline and deadline - state.upcoming_sleep)
        return too_long or state.attempt_number > self.settings.retries

    def _announce_retry(self, notify: Notify, state: RetryCallState) -> None:
        retry = f"Retry {state.attempt_number} of {self.settings.retries} in {state.upcoming_sleep:.0f} s."
        notify(f"{self.model.spec}: {self._redacted_detail(_error_of(state))} {retry}")

    def _fallback_request(self, model: Model, request: Request, error: CallError, notify: Notify) -> Request | None:
        """Return a request that may succeed where this one was rejected, or None. Unsupported features are noted."""
        unsupported = _lacking(model, request, error)
        if error.kind == "overflow" and (shorter := request.prompt.shrunk()):
            notify("The context is too long for the model. Shortening earlier work.")
            return replace(request, prompt=shorter)
        if unsupported == "schema":
            self.model.structured_output = False
        elif unsupported == "tools" and model.uses_chat_completions and model.profile.get("tool_calling"):
            self.model.chat = model.chat.model_copy(update={"use_responses_api": True})
        elif unsupported == "tools":
            self.model.native_tools = False
            notify(f"{model.spec} has no native tool calls. Using the text form.")
        elif error.kind == "invalid" and (plain := request.prompt.without_thinking()) != request.prompt:
            return replace(request, prompt=plain)
        return request if unsupported else None

    def _user_error(self, error: CallError, attempts: int) -> EvomagenticError:
        spec, key, said = self.model.spec, self.model.key_setting, self._redacted_detail(error)
        if error.kind == "overflow":
            return LimitReachedError(
                f"The task does not fit the context of {spec} ({said}). "
                "Attach long text with --file, raise --context-size, or use a model with a larger context."
            )
        if error.kind == "refusal":
            return ModelRefusalError(spec, said, Usage())
        if error.kind == "invalid":
            return RefusedError(f"{spec} refused the request. It said: {said}")
        asked = f" It asks for a wait of {error.wait:.0f} s." if error.wait else ""
        advice = {
            "key": f"{spec} refused the key. Check {key}.",
            "quota": f"The quota for {spec} is spent. Add credit, change {key}, or choose another --model.",
            "unknown_model": f"The server does not know {spec}. Check --model and --base-url.",
            "retryable": f"{spec} is not answering (attempts: {attempts}).{asked} Check the server, then resume.",
        }
        return OutageError(f"{advice[error.kind]} It said: {said}")

    def _redacted_detail(self, error: CallError) -> str:
        return one_line(self.model.redact(error.detail), 400)

    def _usage(self, sent: list[BaseMessage], message: AIMessage, seconds: float) -> Usage:
        tokens = message.usage_metadata
        if not tokens or not tokens["total_tokens"]:
            # Without counts a token budget would never run out, so they are estimated.
            read, written = sum(len(m.text) for m in sent) // 4, len(f"{message.text}{message.tool_calls or ''}") // 4
            return self.usage_of(read, written, seconds)
        return Usage.of(tokens, seconds, self._cost(tokens))

    def usage_of(self, read: int, written: int, seconds: float = 0) -> Usage:
        """Return the usage and cost of a call with `read` input tokens and `written` output tokens."""
        tokens = UsageMetadata(input_tokens=read, output_tokens=written, total_tokens=read + written)
        return Usage.of(tokens, seconds, self._cost(tokens))

    def _cost(self, tokens: UsageMetadata) -> float | None:
        return cost(self.model.provider if self.model.listed else "", self.model.name, tokens, self.settings.prices)


def _provider_call(model: Model, request: Request) -> tuple[Any, list[BaseMessage], dict[str, Any]]:
    """The runnable, the messages and the arguments that put a request in this model's terms."""
    chat: Any = model.chat
    prompt, schema, options = request.prompt, request.schema, dict[str, Any]()
    if request.tools and model.native_tools:
        chat = chat.bind_tools([{"type": "function", "function": tool} for tool in request.tools])
        if isinstance(chat, RunnableBinding):  # It would merge the run's own callbacks back into the call's.
            chat, options = chat.bound, dict(chat.kwargs)
        if model.provider == "anthropic":
            options["cache_control"] = {"type": "ephemeral"}
    elif request.tools:
        constrained = model.structured_output and model.is_local and not request.free_text
        prompt = tool_text.as_text(prompt, request.tools, constrained)
        schema = tool_text.call_or_report(request.tools) if constrained else None
    if schema and model.structured_output:
        options |= model.schema_options(schema)
    messages = [model.fitted(message) for message in prompt.messages()]
    if model.provider == "ollama":
        _check_ollama_context(messages, request, getattr(model.chat, "num_ctx", 0))
    return chat, messages, options


def _check_ollama_context(messages: list[BaseMessage], request: Request, window: int) -> None:
    """Raise if a cautious estimate of the prompt exceeds the context, since Ollama would silently truncate it."""
    text = f"{request.tools}" + "".join(f"{text_of(m)}{getattr(m, 'tool_calls', '')}" for m in messages)
    tokens = sum(character.isdigit() for character in text) * 2 // 3 + len(text.encode()) // 3
    if tokens > window - min(window // 4, 2048):
        raise ContextOverflowError(f"about {tokens:,} tokens, for a context of {window:,}")


def _lacking(model: Model, request: Request, error: CallError) -> str | None:
    """Return "tools" or "schema" if the error says that the server does not support that feature."""
    if request.tools and model.native_tools:
        return "tools" if not model.has_used_tools and error.rejects(_TOOLS_PARAMETER) else None
    return "schema" if model.structured_output and error.rejects(_SCHEMA_PARAMETER) else None


def _error_of(state: RetryCallState) -> CallError:
    error = state.outcome and state.outcome.exception()
    assert isinstance(error, CallError)
    return error


def _backoff(state: RetryCallState) -> float:
    """The wait that the server asked for, else one that doubles up to a minute."""
    asked = _error_of(state).wait
    return min(FIRST_WAIT * 2.0 ** (state.attempt_number - 1), 60) * random.uniform(1, 1.25) if asked is None else asked


def _is_past(deadline: float | None) -> bool:
    return deadline is not None and time.monotonic() >= deadline

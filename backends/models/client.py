"""Send one request to one model, and see it through the faults that pass."""

import json
import random
import re
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from langchain_core.exceptions import ContextOverflowError
from langchain_core.messages import AIMessage, BaseMessage, ToolCall
from langchain_core.messages.ai import UsageMetadata

from evomagentic.backends.models import tool_text
from evomagentic.backends.models.callbacks import call_config
from evomagentic.backends.models.content import text_of
from evomagentic.backends.models.faults import Fault, classify
from evomagentic.backends.models.model import Model
from evomagentic.backends.models.prices import cost
from evomagentic.backends.models.prompt import Request, digest
from evomagentic.backends.models.replies import Reply, repaired, was_cut_off, without_reasoning
from evomagentic.core.clipping import storable
from evomagentic.core.concurrency import sleep, wait, wait_until
from evomagentic.core.errors import EvomagenticError, LimitReachedError, OutageError, OutOfTimeError, RefusedError
from evomagentic.core.settings import Settings
from evomagentic.core.usage import Usage

FIRST_WAIT = 1.0
LONGEST_WAIT = 300.0


class Client:
    """Safe to share between runs and threads."""

    def __init__(self, model: Model, settings: Settings) -> None:
        self.model = model
        self.settings = settings

    def prepare(self) -> None:
        """Download and load an embedded model now, so that no run's time pays for it."""
        if load := getattr(self.model.chat, "load_weights", None):
            load()

    @property
    def priced(self) -> bool:
        return self.usage_of(1, 1).cost_usd is not None

    async def complete(
        self, request: Request, role: str, deadline: float | None, notify: Callable[[str], None]
    ) -> Reply:
        """`deadline` is on the `time.monotonic` clock. `notify` is told of every wait and change of course."""
        model, failures = self.model, 0
        while True:
            constrains, native = model.constrains, model.native_tools
            await self._await_turn(deadline)
            try:
                return await self._attempt(request, role, deadline)
            except EvomagenticError:
                raise
            except Exception as error:  # noqa: BLE001 - each provider has its own errors, and `classify` sorts them
                fault = classify(error, model.provider)
                fault = replace(fault, detail=model.redact(fault.detail))
                if fault.kind == "overflow":
                    request = self._shortened(request, fault)
                    notify("The context is too long for the model. Shortening earlier work.")
                elif fault.kind == "no_schema" and constrains:
                    model.constrains = False
                elif fault.kind == "no_tools" and native and request.tools:
                    model.native_tools = False
                    notify(f"{model.spec} has no native tool calls. Using the text form.")
                elif fault.kind == "passing" and failures < self.settings.retries and (fault.wait or 0) <= LONGEST_WAIT:
                    failures += 1
                    await self._back_off(fault, failures, deadline, notify)
                else:
                    # The cause is left off, since a server's words may hold the key.
                    kind = RefusedError if fault.kind == "refused" else OutageError
                    raise kind(self._explain(fault, failures)) from None

    async def _await_turn(self, deadline: float | None) -> None:
        while self.model.limiter and not self.model.limiter.acquire(blocking=False):
            if deadline is not None and time.monotonic() > deadline:
                raise OutOfTimeError
            await sleep(0.01)

    def _shortened(self, request: Request, fault: Fault) -> Request:
        if (prompt := request.prompt.shrunk()) is None:
            raise LimitReachedError(
                f"The task does not fit the context of {self.model.spec} ({fault.detail}). "
                "Attach long text with --file, raise --context-size, or use a model with a larger context."
            )
        return replace(request, prompt=prompt)

    async def _back_off(
        self, fault: Fault, failures: int, deadline: float | None, notify: Callable[[str], None]
    ) -> None:
        seconds = min(FIRST_WAIT * 2 ** (failures - 1), 60) * random.uniform(1, 1.25)
        seconds = seconds if fault.wait is None else fault.wait
        if deadline is not None and time.monotonic() + seconds > deadline:
            raise OutageError(self._explain(fault, failures - 1))
        notify(f"{self.model.spec}: {fault.detail} Retry {failures} of {self.settings.retries} in {seconds:.0f} s.")
        await sleep(seconds)

    def _explain(self, fault: Fault, failures: int) -> str:
        spec, key = self.model.spec, self.model.key_setting
        asked = f" It asks for a wait of {fault.wait:.0f} s." if fault.wait else ""
        advice = {
            "key": f"{spec} refused the key. Check {key}.",
            "quota": f"The quota for {spec} is spent. Add credit, change {key}, or choose another --model.",
            "unknown_model": f"The server does not know {spec}. Check --model and --base-url.",
            "passing": f"{spec} is not answering (tried {failures + 1} times).{asked} Check the server, then resume.",
        }
        return f"{advice.get(fault.kind, f'{spec} refused the request.')} It said: {fault.detail}"

    async def _attempt(self, request: Request, role: str, deadline: float | None) -> Reply:
        model, prompt, schema = self.model, request.prompt, request.schema
        chat: Any = model.chat
        options: dict[str, Any] = {}
        native = bool(request.tools) and model.native_tools
        if native:
            chat = chat.bind_tools([{"type": "function", "function": tool} for tool in request.tools])
            if model.provider == "anthropic":
                options["cache_control"] = {"type": "ephemeral"}
        elif request.tools:
            constrained = model.constrains and model.provider != "openai" and not request.free_text
            prompt = tool_text.as_text(prompt, request.tools, constrained)
            schema = tool_text.call_or_report(request.tools) if constrained else None
        if schema and model.constrains:
            options |= model.holding_to(schema)
        messages = [model.fitted(message) for message in prompt.messages()]
        self._refuse_truncation(messages, request)
        config = call_config(request, role, model.redact)
        started = time.monotonic()
        if model.provider == "local":
            options["deadline"] = deadline
            message = await wait(
                lambda: chat.invoke(messages, config, **options), lambda: chat.ainvoke(messages, config, **options)
            )
        else:
            message = await wait_until(
                deadline,
                lambda: chat.invoke(messages, config, **options),
                lambda: chat.ainvoke(messages, config, **options),
            )
        return _read(message, request, self._usage(messages, message, time.monotonic() - started))

    def _refuse_truncation(self, messages: list[BaseMessage], request: Request) -> None:
        """Ollama drops what does not fit without a word, so its prompts are measured here, on the safe side."""
        if self.model.provider == "ollama":
            window = getattr(self.model.chat, "num_ctx", 0)
            text = f"{request.tools}" + "".join(f"{text_of(m)}{getattr(m, 'tool_calls', '')}" for m in messages)
            tokens = sum(character.isdigit() for character in text) * 2 // 3 + len(text.encode()) // 3
            if tokens > window - min(window // 4, 2048):
                raise ContextOverflowError(f"about {tokens:,} tokens, for a context of {window:,}")

    def _usage(self, sent: list[BaseMessage], message: AIMessage, seconds: float) -> Usage:
        tokens = message.usage_metadata
        if not tokens or not tokens["total_tokens"]:
            # Without counts a token budget would never run out, so they are estimated.
            read, written = sum(len(m.text) for m in sent) // 4, len(f"{message.text}{message.tool_calls or ''}") // 4
            return self.usage_of(read, written, seconds)
        return Usage.of(tokens, seconds, self._cost(tokens))

    def usage_of(self, read: int, written: int, seconds: float = 0) -> Usage:
        tokens = UsageMetadata(input_tokens=read, output_tokens=written, total_tokens=read + written)
        return Usage.of(tokens, seconds, self._cost(tokens))

    def _cost(self, tokens: UsageMetadata) -> float | None:
        return cost(self.model.provider if self.model.listed else "", self.model.name, tokens, self.settings.prices)


def _read(message: AIMessage, request: Request, usage: Usage) -> Reply:
    content = storable(message.content) if isinstance(message.content, str) else message.content
    text, calls = without_reasoning(storable(message.text)), []
    if request.tools:
        calls = list(message.tool_calls)
        for damaged in message.invalid_tool_calls:
            arguments = repaired(damaged["args"] or "{}")
            arguments = arguments if isinstance(arguments, dict) else {}
            calls.append(ToolCall(name=damaged["name"] or "", args=arguments, id=damaged["id"]))
        if not calls:
            text, calls = tool_text.read_calls(text, request.tools)
            if calls:
                reasoning, closing, _ = storable(message.text).rpartition("</think>")
                content = f"{reasoning}{closing}{text}"

    def known(name: str) -> str:
        return next((tool["name"] for tool in request.tools if name.endswith(tool["name"])), "unnamed")

    stem = digest([request.digest(), text])[:16]
    calls = [
        ToolCall(
            # It goes back in the next request, where providers refuse a name of any other form.
            name=call["name"] if re.fullmatch(r"[\w-]{1,64}", call["name"], re.ASCII) else known(call["name"]),
            args=json.loads(storable(json.dumps(call["args"], ensure_ascii=False, default=str))),
            id=call["id"] or f"call_{stem}_{number}",
        )
        for number, call in enumerate(calls)
    ]
    extras = {key: value for key, value in message.additional_kwargs.items() if key != "tool_calls"}
    kept = AIMessage(
        content,
        id=message.id,
        tool_calls=calls,
        additional_kwargs=extras,
        response_metadata=message.response_metadata,
        usage_metadata=message.usage_metadata,
    )
    return Reply(kept, text, usage, was_cut_off(message))

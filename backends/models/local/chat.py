"""A GGUF model on llama.cpp, as a LangChain chat model."""

import json
import uuid
from collections.abc import Iterator, Sequence
from typing import Any

from langchain_core.callbacks import CallbackManagerForLLMRun
from langchain_core.language_models import BaseChatModel, LanguageModelInput
from langchain_core.language_models.chat_models import generate_from_stream
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, ToolCall
from langchain_core.messages.tool import tool_call_chunk
from langchain_core.outputs import ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable
from langchain_core.utils.function_calling import convert_to_openai_function
from pydantic import model_validator

from evomagentic.backends.models.content import text_of
from evomagentic.backends.models.local.weights import DEFAULT, NICKNAMES, fetch
from evomagentic.backends.models.replies import json_values
from evomagentic.backends.models.tool_text import CALL_TAG, read_calls, tagged_call, without_calls
from evomagentic.core.schemas import Schema

_ROLES = {"system": "system", "ai": "assistant", "tool": "tool"}
_UNTAGGED = '{"name"'


class LocalChat(BaseChatModel):
    """A local chat model. A call takes `json_schema` to constrain the reply, and a `time.monotonic` `deadline`.

    Tools are described by the model's own chat template, and called in `<tool_call>` tags. The profile claims tool
    calling only for the default model, so the team describes its tools to any other in the prompt.
    """

    source: str = DEFAULT
    temperature: float = 0.0
    max_tokens: int = 1024
    n_ctx: int = 8192

    @model_validator(mode="after")
    def _identify(self) -> "LocalChat":
        self.source = NICKNAMES.get(self.source, self.source)
        self.profile = self.profile or {"tool_calling": self.source == DEFAULT}
        return self

    @property
    def _llm_type(self) -> str:
        return "llama.cpp"

    @property
    def _identifying_params(self) -> dict[str, Any]:
        return self.model_dump(include={"source", "temperature", "max_tokens", "n_ctx"})

    def load_weights(self) -> Any:
        from evomagentic.backends.models.local.engine import load

        return load(fetch(self.source), self.n_ctx)

    def bind_tools(self, tools: Sequence[Any], **kwargs: Any) -> Runnable[LanguageModelInput, AIMessage]:
        return self.bind(tools=[convert_to_openai_function(_unwrapped(tool)) for tool in tools])

    def _generate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        return generate_from_stream(self._stream(messages, **kwargs))

    def _stream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> Iterator[ChatGenerationChunk]:
        tools, schema, deadline = kwargs.get("tools") or [], kwargs.get("json_schema"), kwargs.get("deadline")
        chat = [{"role": _ROLES.get(message.type, "user"), "content": _content(message)} for message in messages]
        chunks = self.load_weights().stream(chat, tools, schema, self.max_tokens, self.temperature, deadline)
        for chunk in _with_tool_calls(chunks, tools) if tools else chunks:
            if chunk.chunk_position == "last":
                chunk.response_metadata["model_name"] = self.source
            yield ChatGenerationChunk(message=chunk)


def _unwrapped(tool: Any) -> Any:
    return tool.get("function", tool) if isinstance(tool, dict) else tool


def _content(message: BaseMessage) -> str:
    calls = message.tool_calls if isinstance(message, AIMessage) else []
    return "\n".join(filter(None, [text_of(message), *map(tagged_call, calls)]))


def _with_tool_calls(chunks: Iterator[AIMessageChunk], tools: Sequence[Schema]) -> Iterator[AIMessageChunk]:
    """Stream the text until a tool call may have begun, and then give the parsed calls with the last chunk."""
    held = ""
    for chunk in chunks:
        held += chunk.text
        if chunk.chunk_position == "last":
            calls = _calls_in(held, tools)
            parts = [
                tool_call_chunk(name=call["name"], args=json.dumps(call["args"]), id=uuid.uuid4().hex[:12], index=n)
                for n, call in enumerate(calls)
            ]
            # What follows a call was written without its result.
            text = "" if calls else without_calls(held) if held.startswith(CALL_TAG) else held
            yield AIMessageChunk(content=text, tool_call_chunks=parts) + chunk
        elif free := next(n for n in range(len(held) + 1) if _may_open_a_call(held[n:])):
            yield AIMessageChunk(content=held[:free])
            held = held[free:]


def _may_open_a_call(text: str) -> bool:
    return any(opening.startswith(text[: len(opening)]) for opening in (CALL_TAG, _UNTAGGED))


def _calls_in(text: str, tools: Sequence[Schema]) -> list[ToolCall]:
    """Parse tool calls. An untagged call counts even if its tool is unknown, so that it is not taken for the answer."""
    if text.startswith(_UNTAGGED) and CALL_TAG not in text:
        values = json_values(text)
        if all(isinstance(value, dict) and value.keys() == {"name", "arguments"} for value in values):
            text = CALL_TAG + text
    return read_calls(text, tools)[1] if CALL_TAG in text else []

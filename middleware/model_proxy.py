"""Stand in for the agent's model at the last moment, after all other middleware has had its say.

A skill must see the system prompt and the tools that the model would get. Middleware that comes later in the list may
change both, for instance to keep a tool from some users, so the choice is made where the model is called.
"""

import asyncio
import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.messages.tool import tool_call_chunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable, RunnableConfig, ensure_config

Intercept = Callable[[list[BaseMessage], Sequence[Any], dict[str, Any]], AIMessage | list[BaseMessage]]
"""Takes the messages, the tools and the call's options. Returns a learner's message, or the messages for the model."""
Note = Callable[[AIMessage], AIMessage]
"""Is given the message of the model or the learner, and returns it."""


class AskCheapModel(BaseException):
    """Hands the step to the cheap model. It is not an `Exception`, so middleware that retries does not catch it."""


class ModelProxy:
    """Wraps the agent's model to intercept its calls. To other middleware it has the model's class and attributes.

    A subclass of `BaseChatModel` would not do. LangChain and its middleware test the model's class, for instance before
    they turn on Anthropic's prompt cache, and offer no hook between the last middleware and the model.
    """

    def __init__(self, model: BaseChatModel, intercept: Intercept, note: Note) -> None:
        self.__dict__.update(_model=model, _intercept=intercept, _note=note)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._model)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._model, name, value)

    def __eq__(self, other: object) -> bool:
        return other is self or bool(self._model == other)

    def __repr__(self) -> str:
        return repr(self._model)

    def bind_tools(self, tools: Sequence[Any], **options: Any) -> "_ModelCall":
        return _ModelCall(lambda: self._model.bind_tools(tools, **options), self._intercept, self._note, tools, options)

    def bind(self, **options: Any) -> "_ModelCall":
        return _ModelCall(lambda: self._model.bind(**options), self._intercept, self._note, (), options)


class _ModelCall(Runnable[Any, Any]):
    def __init__(
        self, bound: Callable[[], Runnable[Any, Any]], intercept: Intercept, note: Note, tools: Any, options: Any
    ) -> None:
        self._bound, self._note = bound, note
        self._intercept: Callable[[Any], Any] = lambda given: intercept(given, tools, options)

    def invoke(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Any:
        if not isinstance(given := self._intercept(input), AIMessage):
            return self._note(self._bound().invoke(given, config, **options))
        return self._note(SkillModel(message=given).invoke(input, config) if _is_streamed(config) else given)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Any:
        if not isinstance(given := await asyncio.to_thread(self._intercept, input), AIMessage):
            return self._note(await self._bound().ainvoke(given, config, **options))
        return self._note(await SkillModel(message=given).ainvoke(input, config) if _is_streamed(config) else given)


def _is_streamed(config: RunnableConfig | None) -> bool:
    handlers = getattr(ensure_config(config).get("callbacks"), "handlers", ())
    return any(hasattr(handler, "tap_output_iter") for handler in handlers)


class SkillModel(BaseChatModel):
    """Streams a learner's message as a chunk, since many clients of a stream show only chunks."""

    message: AIMessage
    cache: bool = False

    @property
    def _llm_type(self) -> str:
        return "evomagentic-skill"

    def _generate(self, *given: Any, **options: Any) -> ChatResult:
        return ChatResult(generations=[ChatGeneration(message=self.message)])

    def _stream(self, *given: Any, **options: Any) -> Iterator[ChatGenerationChunk]:
        calls = [
            tool_call_chunk(name=call["name"], args=json.dumps(call["args"]), id=call["id"], index=place)
            for place, call in enumerate(self.message.tool_calls)
        ]
        fields = self.message.model_dump(include={"content", "id", "response_metadata"})
        yield ChatGenerationChunk(message=AIMessageChunk(**fields, tool_call_chunks=calls, chunk_position="last"))

"""What LangChain's callbacks are shown of a model call: no key in a trace, and only the answer in a stream."""

import re
from collections.abc import Callable
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler, BaseCallbackManager
from langchain_core.messages import AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, LLMResult
from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.utils.json import parse_partial_json
from langgraph.constants import TAG_NOSTREAM
from langgraph.pregel._messages import StreamMessagesHandler

from evomagentic.backends.models import tool_text
from evomagentic.backends.models.prompt import Request
from evomagentic.backends.models.replies import without_reasoning

_HIDDEN = re.compile(r"<(think(?:ing)?|(?:\w+:)?tool_call|function_calls)>.*?(?:</\1>|\Z)|<[\w:]{0,24}\Z", re.DOTALL)


def call_config(request: Request, role: str, redact: Callable[[str], str]) -> RunnableConfig:
    """Build one call's config from the current run's callbacks, adding the key redactor and the stream filter."""
    given = ensure_config().get("callbacks")
    callbacks = given.copy() if isinstance(given, BaseCallbackManager) else BaseCallbackManager(list(given or ()))
    handlers: list[BaseCallbackHandler] = [_Redactor(redact)]
    for handler in callbacks.handlers:
        if type(handler) is not StreamMessagesHandler:
            handlers.append(handler)
        elif request.stream:  # Otherwise it is left out, so that the provider is not asked for a stream.
            handlers.append(_AnswerFilter(handler, request))
    if request.on_text:
        handlers.append(_AnswerFilter(_TextReader(request.on_text), request))
    callbacks.handlers = handlers
    tags = [f"role:{role}"] if request.stream else [TAG_NOSTREAM, f"role:{role}"]
    return RunnableConfig(tags=tags, metadata={"role": role}, callbacks=callbacks)


class _TextReader(BaseCallbackHandler):
    def __init__(self, on_text: Callable[[str], None]) -> None:
        self._on_text = on_text

    def on_chat_model_start(self, *given: Any, **about: Any) -> None:
        pass

    def on_llm_new_token(self, token: Any, **about: Any) -> None:
        if token:
            self._on_text(token)


class _AnswerFilter(BaseCallbackHandler):
    """Wraps a streaming handler, such as LangGraph's for `messages`, and hides reasoning and tool calls from it."""

    run_inline = True

    def __init__(self, handler: BaseCallbackHandler, request: Request) -> None:
        self._handler = handler
        self._tools = request.tools
        self._received = ""
        self._shown = ""
        self._streamed = False

    # LangChain streams a call only if one of its handlers has these two methods.
    def tap_output_iter(self, run_id: Any, output: Any) -> Any:
        return output

    def tap_output_aiter(self, run_id: Any, output: Any) -> Any:
        return output

    def on_chat_model_start(self, *given: Any, **about: Any) -> None:
        self._handler.on_chat_model_start(*given, **about)

    def on_llm_error(self, *given: Any, **about: Any) -> None:
        self._handler.on_llm_error(*given, **about)

    def on_llm_new_token(self, token: Any, *, chunk: Any = None, **about: Any) -> None:
        if not isinstance(chunk, ChatGenerationChunk):
            return
        self._streamed = True
        self._received += chunk.message.text
        new = self._new_part(self._answer_so_far())
        if new != chunk.message.text:
            chunk = ChatGenerationChunk(message=chunk.message.model_copy(update={"content": new}))
        self._handler.on_llm_new_token(new, chunk=chunk, **about)

    def on_llm_end(self, response: LLMResult, **about: Any) -> None:
        generation = response.generations[0][0]
        assert isinstance(generation, ChatGeneration)
        message = generation.message
        answer = without_reasoning(message.text)
        answer = tool_text.read_calls(answer, self._tools)[0] if self._tools else answer
        if self._streamed and (rest := self._new_part(answer)):
            last = ChatGenerationChunk(message=AIMessageChunk(content=rest, id=message.id))
            self._handler.on_llm_new_token(rest, chunk=last, **about)
        if answer != message.text:
            message = message.model_copy(update={"content": answer})
        self._handler.on_llm_end(LLMResult(generations=[[ChatGeneration(message=message)]]), **about)

    def _answer_so_far(self) -> str:
        """Return the text that is certainly part of the answer, holding back what may turn out to be a tool call."""
        text = _HIDDEN.sub("", self._received).lstrip()
        if self._tools and re.match(r'\{\s*"report"\s*:\s*"', text):
            report = (parse_partial_json(text) or {}).get("report", "")
            return re.sub(r"[\ud800-\udbff]\Z", "", report).lstrip()
        may_be_a_call = text.startswith(("{", "```json")) or "```json".startswith(text)
        return "" if self._tools and may_be_a_call else text

    def _new_part(self, answer: str) -> str:
        if not answer.startswith(self._shown):
            return ""
        new, self._shown = answer[len(self._shown) :], answer
        return new


class _Redactor(BaseCallbackHandler):
    """Removes the API key from a server's error before a tracer records it. It has to be the first handler."""

    run_inline = True

    def __init__(self, redact: Callable[[str], str]) -> None:
        self._redact = redact

    def on_llm_error(self, error: BaseException, **given: Any) -> None:
        cause: BaseException | None = error
        while cause is not None:
            cause.args = tuple(self._redact(part) if isinstance(part, str) else part for part in cause.args)
            cause = cause.__cause__ or cause.__context__
        for generation in (one for some in getattr(given.get("response"), "generations", ()) for one in some):
            about = generation.message.response_metadata
            about.update({name: self._redact(str(about[name])) for name in ("body", "headers") if name in about})

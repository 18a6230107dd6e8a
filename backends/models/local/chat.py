"""A GGUF model on llama.cpp, as a LangChain chat model."""

from collections.abc import Iterator
from typing import Any

from langchain_core.callbacks import CallbackManagerForLLMRun
from langchain_core.language_models import BaseChatModel
from langchain_core.language_models.chat_models import generate_from_stream
from langchain_core.messages import BaseMessage
from langchain_core.outputs import ChatGenerationChunk, ChatResult

from evomagentic.backends.models.content import text_of
from evomagentic.backends.models.local.weights import DEFAULT, fetch

_ROLES = {"system": "system", "ai": "assistant"}


class LocalChat(BaseChatModel):
    """Takes `json_schema` to constrain a reply, and `deadline` on the `time.monotonic` clock."""

    source: str = DEFAULT
    temperature: float = 0.0
    max_tokens: int = 1024
    n_ctx: int = 8192

    @property
    def _llm_type(self) -> str:
        return "llama.cpp"

    @property
    def _identifying_params(self) -> dict[str, Any]:
        return self.model_dump(include={"source", "temperature", "max_tokens", "n_ctx"})

    def load_weights(self) -> Any:
        from evomagentic.backends.models.local.engine import load

        return load(fetch(self.source), self.n_ctx)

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
        chat = [{"role": _ROLES.get(message.type, "user"), "content": text_of(message)} for message in messages]
        schema, deadline = kwargs.get("json_schema"), kwargs.get("deadline")
        for chunk in self.load_weights().stream(chat, schema, self.max_tokens, self.temperature, deadline):
            if chunk.chunk_position == "last":
                chunk.response_metadata["model_name"] = self.source
            yield ChatGenerationChunk(message=chunk)

"""A GGUF model on llama.cpp, as a LangChain chat model."""

from typing import Any

from langchain_core.callbacks import CallbackManagerForLLMRun
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.messages.ai import UsageMetadata
from langchain_core.outputs import ChatGeneration, ChatResult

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
        chat = [{"role": _ROLES.get(message.type, "user"), "content": message.text} for message in messages]
        completion = self.load_weights().complete(
            chat, kwargs.get("json_schema"), self.max_tokens, self.temperature, kwargs.get("deadline")
        )
        usage = UsageMetadata(
            input_tokens=completion.read,
            output_tokens=completion.written,
            total_tokens=completion.read + completion.written,
            input_token_details={"cache_read": completion.cached},
        )
        metadata = {"finish_reason": "length" if completion.cut_off else "stop", "model_name": self.source}
        message = AIMessage(completion.text, usage_metadata=usage, response_metadata=metadata)
        return ChatResult(generations=[ChatGeneration(message=message)])

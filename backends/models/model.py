"""A LangChain chat model, with what is known about its abilities."""

from dataclasses import dataclass, field
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage, HumanMessage, ToolMessage
from langchain_core.rate_limiters import BaseRateLimiter

from evomagentic.backends.models.content import Block, is_text, keeping, standard
from evomagentic.core.schemas import Schema

_INPUTS = {"image": "image_inputs", "file": "pdf_inputs", "audio": "audio_inputs", "video": "video_inputs"}
_TOOL_RESULTS = {"image": "image_tool_message", "file": "pdf_tool_message"}


@dataclass
class Model:
    """A chat model and its abilities. Without a LangChain profile, each is assumed until the server objects."""

    chat: BaseChatModel
    provider: str
    name: str
    native_tools: bool
    key_setting: str = "the model's API key"
    """The name of the key's setting, for the error when the key is refused."""
    listed: bool = True
    """Whether the provider's published prices apply. They do not on another server."""
    secrets: tuple[str, ...] = field(default=(), repr=False)
    limiter: BaseRateLimiter | None = None
    has_used_tools: bool = False
    """Whether the server has accepted a request with tools, so that no later error is blamed on them."""
    structured_output: bool = field(init=False)
    """Whether the server can constrain a reply to a JSON schema."""

    def __post_init__(self) -> None:
        takes_schemas = self.provider in ("local", "ollama", "openai", "azure_openai")
        self.structured_output = takes_schemas and self.profile.get("structured_output", True)

    @property
    def spec(self) -> str:
        return f"{self.provider}:{self.name}"

    @property
    def profile(self) -> dict[str, Any]:
        return dict(self.chat.profile or {})

    @property
    def uses_chat_completions(self) -> bool:
        """Whether it is reached through the older of OpenAI's two APIs."""
        return not getattr(self.chat, "use_responses_api", True)

    @property
    def is_local(self) -> bool:
        """Whether it runs on our own engine or on Ollama."""
        return self.provider in ("local", "ollama")

    @property
    def chooses_tools_well(self) -> bool:
        """Whether to offer the model tools that it may not need. A local one would write a wrong program for a sum."""
        return self.native_tools and self.provider != "local"

    @property
    def has_to_think_aloud(self) -> bool:
        """Whether the model must be told to reason. Asked only for a value, a local model guesses it."""
        return self.provider == "local"

    @property
    def has_its_own_opening(self) -> bool:
        """Whether the chat template has a default system prompt, with the date, which ours would replace."""
        return self.provider == "local" and self.native_tools

    @property
    def sees(self) -> bool:
        """Whether the model may accept images."""
        return self._takes({"type": "image", "mime_type": "image/png", "base64": ""}, from_a_tool=False)

    def fitted(self, message: BaseMessage) -> BaseMessage:
        """The message, with a note in place of each content block that this model or its API cannot take."""
        if not isinstance(message, HumanMessage | ToolMessage):
            return message
        return keeping(message, lambda block: self._takes(block, isinstance(message, ToolMessage)))

    def _takes(self, block: Block, from_a_tool: bool) -> bool:
        only_text_results = self.uses_chat_completions or self.provider == "openrouter"
        if self.provider in ("local", "minimax") or (from_a_tool and only_text_results):
            return False
        if is_text(block):
            return True
        block, profile = standard(block), self.profile
        kind = block["type"]
        if self.provider == "ollama":
            return kind == "image" and "base64" in block
        if profile and kind == "file" and block.get("mime_type", "application/pdf") != "application/pdf":
            return False
        if profile and from_a_tool and kind in ("audio", "video"):
            return False
        needs = [_INPUTS.get(kind), _TOOL_RESULTS.get(kind) if from_a_tool else None]
        return all(profile.get(need) is not False for need in needs if need)

    def schema_options(self, schema: Schema) -> dict[str, Any]:
        """The arguments of a call whose reply has to fit a schema."""
        if self.provider == "local":
            return {"json_schema": schema}
        if self.provider == "ollama":
            return {"format": schema}
        if "anyOf" in schema and (self.listed or "tool_calling" in self.profile or self.provider == "azure_openai"):
            return {}  # OpenAI's own models take no alternatives at the root, and keep to the prompt's form.
        wanted = {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema, "strict": _strict(schema)}}
        if not self.uses_chat_completions:
            return {"response_format": wanted}
        # As an ordinary argument it would make the client parse the reply, and raise on one that we can repair.
        return {"extra_body": {**(getattr(self.chat, "extra_body", None) or {}), "response_format": wanted}}

    def redact(self, text: str) -> str:
        for secret in self.secrets:
            text = text.replace(secret, "[key]")
        return text


def _strict(schema: Any, root: bool = True) -> bool:
    """Whether a schema suits OpenAI's strict mode, which takes only closed objects whose fields are all required."""
    if isinstance(schema, list):
        return all(_strict(item, root=False) for item in schema)
    if not isinstance(schema, dict):
        return True
    if root or schema.get("type") == "object":
        complete = set(schema.get("required", [])) == set(schema.get("properties", {}))
        if schema.get("additionalProperties") is not False or not complete:
            return False
    return all(_strict(value, root=False) for value in schema.values())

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
    """The abilities start from the provider's and are switched off when its server refuses them."""

    chat: BaseChatModel
    provider: str
    name: str
    native_tools: bool
    key_setting: str = "the model's API key"
    """What to tell a user whose key is refused."""
    listed: bool = True
    """Whether the provider's published prices apply. They do not on another server."""
    secrets: tuple[str, ...] = field(default=(), repr=False)
    limiter: BaseRateLimiter | None = None
    constrains: bool = field(init=False)
    """Whether it can be held to a JSON schema."""

    def __post_init__(self) -> None:
        self.constrains = self.provider in ("local", "ollama", "openai")

    @property
    def spec(self) -> str:
        return f"{self.provider}:{self.name}"

    @property
    def sees(self) -> bool:
        """Whether it may take pictures. One of which nothing is known is tried."""
        return self.provider not in ("local", "minimax") and (self.chat.profile or {}).get("image_inputs") is not False

    def fitted(self, message: BaseMessage) -> BaseMessage:
        """The message, with a note in place of each content block that this model or its API cannot take."""
        if not isinstance(message, HumanMessage | ToolMessage):
            return message
        return keeping(message, lambda block: self._takes(block, isinstance(message, ToolMessage)))

    def _takes(self, block: Block, from_a_tool: bool) -> bool:
        """What a profile does not rule out is tried."""
        chat_completions = not getattr(self.chat, "use_responses_api", True)
        if self.provider in ("local", "minimax") or (from_a_tool and chat_completions):
            return False
        if is_text(block):
            return self.provider != "ollama"
        block, profile = standard(block), dict(self.chat.profile or {})
        kind = block["type"]
        if self.provider == "ollama":
            return kind == "image" and "base64" in block
        if kind == "file" and block.get("mime_type", "application/pdf") != "application/pdf" and profile:
            return False
        if from_a_tool and kind in ("audio", "video") and profile:
            return False
        needs = [_INPUTS.get(kind), _TOOL_RESULTS.get(kind) if from_a_tool else None]
        return all(profile.get(need) is not False for need in needs if need)

    def holding_to(self, schema: Schema) -> dict[str, Any]:
        """The arguments of a call whose reply has to fit a schema."""
        if self.provider == "local":
            return {"json_schema": schema}
        if self.provider == "ollama":
            return {"format": schema}
        if self.listed and "anyOf" in schema:
            return {}  # OpenAI itself takes no alternatives at the root, and its models keep to the prompt's form.
        # As an ordinary argument it would make the client parse the reply, and raise on one that we can repair.
        wanted = {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema, "strict": _strict(schema)}}
        return {"extra_body": {**(getattr(self.chat, "extra_body", None) or {}), "response_format": wanted}}

    def redact(self, text: str) -> str:
        for secret in self.secrets:
            text = text.replace(secret, "[key]")
        return text


def _strict(schema: Any, root: bool = True) -> bool:
    """OpenAI's strict mode takes only closed objects whose every field is required."""
    if isinstance(schema, list):
        return all(_strict(item, root=False) for item in schema)
    if not isinstance(schema, dict):
        return True
    if root or schema.get("type") == "object":
        complete = set(schema.get("required", [])) == set(schema.get("properties", {}))
        if schema.get("additionalProperties") is not False or not complete:
            return False
    return all(_strict(value, root=False) for value in schema.values())

"""Read a model call's token counts, by the names that providers and instrumentations give them, and price the call."""

from collections.abc import Iterator, Mapping
from typing import Any

from evomagentic.backends.models.prices import cost
from evomagentic.core.usage import Usage

_INPUT = "input_tokens prompt_tokens inputTokens promptTokens promptTokenCount prompt_token_count prompt"
_OUTPUT = (
    "output_tokens completion_tokens outputTokens completionTokens candidatesTokenCount candidates_token_count "
    "completion"
)
_THOUGHTS = "thoughtsTokenCount thoughts_token_count"
"""Gemini's thinking tokens, which it bills as output but counts separately."""
_READ_APART, _WRITTEN_APART = (
    "cache_read_input_tokens cacheReadInputTokens",
    "cache_creation_input_tokens cacheWriteInputTokens",
)
"""The cache counts that Anthropic and Bedrock leave out of the input tokens."""
_DETAILS = {
    "cache_read": f"{_READ_APART} prompt_tokens_details.cached_tokens input_tokens_details.cached_tokens "
    "cache_read.input_tokens prompt_details.cache_read cache_read_tokens cachedInputTokens prompt_cache_hit_tokens "
    "inputTokenDetails.cacheReadTokens cachedContentTokenCount cached_content_token_count",
    "cache_creation": f"{_WRITTEN_APART} prompt_tokens_details.cache_write_tokens cache_write.input_tokens "
    "input_tokens_details.cache_write_tokens cache_creation.input_tokens prompt_details.cache_write "
    "cache_write_tokens inputTokenDetails.cacheWriteTokens",
    "ephemeral_1h_input_tokens": "cache_creation.ephemeral_1h_input_tokens cache_write_1h_tokens",
}


def usage_in(fields: Mapping[str, Any], model: str, inclusive: bool = False) -> Usage | None:
    """The usage that a response or a message reports, or None. A cost that it states outranks the listed price.

    Args:
        fields: The response or the message.
        model: The model's name.
        inclusive: The input tokens include the cached ones whatever their names, as in a span's attributes.
    """
    given = next(filter(None, map(fields.get, ("usage_metadata", "usageMetadata", "usage"))), None)
    if not isinstance(given, Mapping):
        return None
    flat = dict(_flat(given))

    def count(names: str) -> int:
        return int(next((flat[name] for name in names.split() if flat.get(name)), 0))

    read, written = count(_INPUT), count(_OUTPUT) + count(_THOUGHTS)
    apart = count(_READ_APART) + count(_WRITTEN_APART)
    if apart > read or not (inclusive or "prompt_tokens" in flat):
        read += apart
    if not read + written:
        return None
    details = given.get("input_token_details") or {name: count(names) for name, names in _DETAILS.items()}
    tokens = {"input_tokens": read, "output_tokens": written, "input_token_details": details}
    provider = fields.get("model_provider") or fields.get("provider_name")
    tier = fields.get("service_tier") or flat.get("service_tier")
    stated = flat.get("cost") or flat.get("total_cost")
    return Usage.of(tokens, 0, float(stated) if stated else cost(provider, model, tokens, None, tier))


def _flat(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        yield from _flat(value, f"{prefix}{name}.") if isinstance(value, Mapping) else [(prefix + name, value)]

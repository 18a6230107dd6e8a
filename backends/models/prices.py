"""What a call cost in dollars."""

from collections.abc import Mapping
from typing import Any

from langchain_core.messages.ai import UsageMetadata

# Anthropic's client gives either the first or, by lifetime, the other two.
_WRITES = ("cache_creation", "ephemeral_5m_input_tokens", "ephemeral_1h_input_tokens")
_PROVIDER_IDS = {
    "azure_openai": "azure",
    "bedrock": "aws",
    "bedrock_converse": "aws",
    "google_genai": "google",
    "google_vertexai": "google",
    "mistralai": "mistral",
    "xai": "x-ai",
}


def cost(provider: str, name: str, tokens: UsageMetadata, fallback: tuple[float, float] | None) -> float | None:
    """The published price, else the operator's, else None."""
    published = _published(provider, name, tokens) if provider not in ("", "custom", "local", "ollama") else None
    if published is None and fallback is not None:
        return (tokens["input_tokens"] * fallback[0] + tokens["output_tokens"] * fallback[1]) / 1e6
    return published


def _published(provider: str, name: str, tokens: UsageMetadata) -> float | None:
    from genai_prices import Usage, calc_price

    details: Mapping[str, Any] = tokens.get("input_token_details", {})
    usage = Usage(
        input_tokens=tokens["input_tokens"],
        cache_read_tokens=details.get("cache_read") or 0,
        cache_write_tokens=sum(details.get(key) or 0 for key in _WRITES),
        output_tokens=tokens["output_tokens"],
    )
    try:
        price = calc_price(usage, name, provider_id=_PROVIDER_IDS.get(provider, provider))
    except (LookupError, ValueError):
        return None
    return float(price.total_price)

"""What a model call cost in dollars, at the prices that `genai-prices` lists."""

from collections.abc import Mapping
from datetime import datetime
from typing import TYPE_CHECKING, Any

from evomagentic.core.usage import Usage, input_details

if TYPE_CHECKING:
    from langchain_core.messages import AIMessage

Prices = tuple[float, float] | None
"""The `prices` setting: dollars for a million input tokens, and for a million output tokens."""

_SELF_HOSTED = ("", "custom", "local", "ollama")
_PROVIDER_IDS = {
    "azure_openai": "azure",
    "bedrock": "aws",
    "bedrock_converse": "aws",
    "google_genai": "google",
    "google_vertexai": "google",
    "mistralai": "mistral",
    "xai": "x-ai",
}


def usage_of(
    message: "AIMessage", provider: str | None = None, fallback: Prices = None, seconds: float = 0, name: str = ""
) -> Usage:
    """Return the usage of the call that gave a message. `provider` and `name` apply if the message names none."""
    if not (tokens := message.usage_metadata):
        return Usage(calls=1, seconds=round(seconds, 3))
    about = message.response_metadata
    name = str(about.get("model_name") or about.get("model") or name)
    dollars = cost(about.get("model_provider") or provider, name, tokens, fallback, about.get("service_tier"))
    return Usage.of(tokens, seconds, dollars)


def cost(
    provider: str | None,
    name: str,
    tokens: Mapping[str, Any],
    fallback: Prices,
    tier: str | None = None,
    time: datetime | None = None,
) -> float | None:
    """Return a call's cost in dollars: at the provider's prices, else `fallback`, else the model maker's, else None.

    Args:
        provider: Who served the call, or None if that is unknown.
        name: The model's name.
        tokens: LangChain's `usage_metadata`.
        fallback: The `prices` setting.
        tier: The service tier, such as `flex`.
        time: When the call was made, if not now.
    """
    is_hosted = bool(name) and provider not in _SELF_HOSTED
    dollars = _published(provider, name, tokens, tier, time) if is_hosted and provider else None
    if dollars is None and fallback is not None:
        return float(tokens["input_tokens"] * fallback[0] + tokens["output_tokens"] * fallback[1]) / 1e6
    return _published(None, name, tokens, tier, time) if dollars is None and is_hosted else dollars


def _published(
    provider: str | None, name: str, tokens: Mapping[str, Any], tier: str | None, time: datetime | None
) -> float | None:
    import genai_prices

    details, tier_in_details = input_details(tokens)
    # Anthropic's client gives either `cache_creation` or, by lifetime, the other two.
    for_an_hour = details.get("ephemeral_1h_input_tokens", 0)
    by_lifetime = details.get("ephemeral_5m_input_tokens", 0) + for_an_hour
    try:
        usage = genai_prices.Usage(
            input_tokens=tokens["input_tokens"],
            cache_read_tokens=details.get("cache_read", 0),
            cache_write_tokens=max(details.get("cache_creation", 0), by_lifetime),
            cache_write_1h_tokens=for_an_hour,
            output_tokens=tokens["output_tokens"],
        )
        tier = tier or tier_in_details
        price = genai_prices.calc_price(
            usage,
            name,
            provider_id=_PROVIDER_IDS.get(provider or "", provider),
            genai_request_timestamp=time,
            price_context={"processing": tier} if tier == "batch" else {"service_tier": tier} if tier else None,
        )
    except (LookupError, ValueError):
        return None
    return float(price.total_price)

"""The price of one call, from usage as each provider's own LangChain client reports it."""

import pytest
from anthropic.types import Usage as AnthropicUsage
from langchain_anthropic.chat_models import _create_usage_metadata as anthropic_tokens
from langchain_core.messages import AIMessage
from langchain_openai.chat_models.base import _create_usage_metadata as openai_tokens

from evomagentic.backends.models.prices import usage_of


def priced(tokens, provider, model, fallback=None):
    about = {"model_provider": provider, "model_name": model}
    return usage_of(AIMessage("", usage_metadata=tokens, response_metadata=about), fallback=fallback)


def openai_call(cached=0, tier=None):
    raw = {"prompt_tokens": 100_000, "completion_tokens": 0, "prompt_tokens_details": {"cached_tokens": cached}}
    return openai_tokens(raw, tier)


@pytest.mark.parametrize(("tier", "factor"), [(None, 1), ("flex", 0.5), ("priority", 2)])
def test_cached_tokens_count_at_every_service_tier(tier, factor):
    usage = priced(openai_call(90_000, tier), "openai", "gpt-5")
    assert (usage.cached_tokens, usage.cost_usd) == (90_000, pytest.approx(factor * (0.0125 + 0.01125)))


@pytest.mark.parametrize(("minutes", "hour", "factor"), [(100_000, 0, 1.25), (0, 100_000, 2), (50_000, 50_000, 1.625)])
def test_a_cache_write_is_priced_by_its_lifetime(minutes, hour, factor):
    lifetimes = {"ephemeral_5m_input_tokens": minutes, "ephemeral_1h_input_tokens": hour}
    raw = AnthropicUsage(input_tokens=0, output_tokens=0, cache_creation_input_tokens=100_000, cache_creation=lifetimes)
    assert priced(anthropic_tokens(raw), "anthropic", "claude-haiku-4-5").cost_usd == pytest.approx(0.1 * factor)


def test_another_makers_model_behind_an_openai_client_has_the_operators_price_or_else_the_makers():
    assert priced(openai_call(), "openai", "claude-haiku-4-5").cost_usd == pytest.approx(0.1)
    assert priced(openai_call(), "openai", "claude-haiku-4-5", (3, 3)).cost_usd == pytest.approx(0.3)
    assert priced(openai_call(), "ollama", "mistral-small").cost_usd is None
    assert priced(openai_call(), "openai", "our-own").cost_usd is None

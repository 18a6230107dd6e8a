"""What model calls cost."""

from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import BaseModel


class Usage(BaseModel, frozen=True):
    """The cost of some model calls."""

    calls: int = 0
    input_tokens: int = 0
    """All tokens read, cached ones included."""
    cached_tokens: int = 0
    """The part of the input that the provider's prefix cache served."""
    output_tokens: int = 0
    seconds: float = 0.0
    """Time spent waiting for the model."""
    cost_usd: float | None = None
    """None unless every call had a known price."""

    @classmethod
    def of(cls, tokens: Mapping[str, Any], seconds: float, cost_usd: float | None) -> "Usage":
        """Make the usage of one call from LangChain's `usage_metadata`."""
        return cls(
            calls=1,
            input_tokens=tokens["input_tokens"],
            cached_tokens=input_details(tokens)[0].get("cache_read", 0),
            output_tokens=tokens["output_tokens"],
            seconds=round(seconds, 3),
            cost_usd=cost_usd,
        )

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        prices = [usage.cost_usd for usage in (self, other) if usage.calls]
        known = [price for price in prices if price is not None]
        return Usage(
            calls=self.calls + other.calls,
            input_tokens=self.input_tokens + other.input_tokens,
            cached_tokens=self.cached_tokens + other.cached_tokens,
            output_tokens=self.output_tokens + other.output_tokens,
            seconds=round(self.seconds + other.seconds, 3),
            cost_usd=round(sum(known), 9) if known and known == prices else None,
        )


def total(usages: Iterable[Usage]) -> Usage:
    return sum(usages, Usage())


def input_details(tokens: Mapping[str, Any]) -> tuple[dict[str, int], str | None]:
    """A call's `input_token_details`, and its service tier: OpenAI's client writes `flex_cache_read` and the like."""
    details = {key: count or 0 for key, count in (tokens.get("input_token_details") or {}).items()}
    tier = next((tier for tier in ("flex", "priority") if any(key.startswith(tier) for key in details)), None)
    return {key.removeprefix(f"{tier}_"): count for key, count in details.items()}, tier

"""A run's budgets of time, tokens and dollars."""

import time

from evomagentic.core.errors import LimitReachedError, OutOfTimeError
from evomagentic.core.settings import Settings
from evomagentic.core.usage import Usage, total


class BudgetMeter:
    """What a run has spent, and whether it may spend more."""

    def __init__(self, settings: Settings, usage: dict[str, Usage] | None = None, elapsed: float = 0) -> None:
        self.settings = settings
        self.usage = dict(usage or {})
        self._zero = time.monotonic() - elapsed
        self.deadline = self._zero + settings.timeout if settings.timeout else None

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._zero

    @property
    def spent(self) -> Usage:
        return total(self.usage.values())

    def add(self, role: str, usage: Usage) -> None:
        self.usage[role] = self.usage.get(role, Usage()) + usage

    def seconds(self, wanted: float) -> float:
        """Cap `wanted` at the time that the run has left. Raises OutOfTimeError if none is left."""
        left = wanted if self.deadline is None else self.deadline - time.monotonic()
        if left <= 0:
            raise OutOfTimeError
        return min(wanted, left)

    def check(self) -> None:
        self.seconds(1)
        tokens, dollars = self.settings.max_tokens, self.settings.max_cost
        if tokens is not None and self.spent.tokens >= tokens:
            raise LimitReachedError(f"The run reached its limit of {tokens:,} tokens (--max-tokens).")
        if dollars is not None and sum(usage.cost_usd or 0 for usage in self.usage.values()) >= dollars:
            raise LimitReachedError(f"The run reached its cost limit of ${dollars:g} (--max-cost).")

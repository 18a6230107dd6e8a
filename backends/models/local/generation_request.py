"""One reply that is being written: its tokens so far, a guess at the next ones, and when it ends."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from evomagentic.backends.models.local.sampling import Sampler
from evomagentic.core.errors import OutOfTimeError


@dataclass(eq=False)
class GenerationRequest:
    prompt: Sequence[int]
    max_tokens: int
    sampler: Sampler
    is_end: Callable[[int], bool]
    deadline: float | None
    written: list[int] = field(default_factory=list)
    cached: int = 0
    cut_off: bool = False
    finished: bool = False
    error: Exception | None = None

    @property
    def tokens(self) -> list[int]:
        return [*self.prompt, *self.written]

    def add(self, token: int) -> None:
        if not (ended := self.is_end(token)):
            self.written.append(token)
            self.cut_off = len(self.written) >= self.max_tokens or stuck(self.written)
        if ended or self.cut_off:
            self.finished = True

    def fail(self, error: Exception) -> None:
        if not self.finished:
            self.error, self.finished = error, True

    def check_deadline(self) -> None:
        if self.deadline is not None and time.monotonic() > self.deadline:
            self.fail(OutOfTimeError())

    def guess(self, count: int) -> list[int]:
        """What followed the last two tokens when they were last met. Replies copy keys, data and examples."""
        tokens = self.tokens
        met = (n for n in range(len(tokens) - 1, 1, -1) if tokens[n - 1] == tokens[-1] and tokens[n - 2] == tokens[-2])
        start = next(met, len(tokens))
        return tokens[start : start + min(count, self.max_tokens - len(self.written) - 1)]


def stuck(tokens: list[int]) -> bool:
    """Whether the reply has ended in the same words four times over and for 120 tokens, as small models' loops do."""
    for period in range(1, len(tokens) // 4 + 1):
        span = max(4 * period, 120)
        if (
            len(tokens) >= span
            and tokens[-1] == tokens[-1 - period]
            and tokens[period - span :] == tokens[-span:-period]
        ):
            return True
    return False

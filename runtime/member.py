"""What the manager needs of an agent."""

from dataclasses import dataclass
from typing import Any, Protocol

from evomagentic.core.ledgers import NO_USABLE_REPLY


@dataclass(frozen=True)
class Report:
    """What came of a turn. The fields are those of `Turn`."""

    result: str
    work: str = ""
    ok: bool = True
    advice: bool = False


NO_REPLY = Report(NO_USABLE_REPLY, ok=False)


class TeamMember(Protocol):
    """`run` is the `Run` at work, which holds the team."""

    @property
    def name(self) -> str: ...

    def offer(self, run: Any) -> str | None:
        """Its description for the manager, or None while it has nothing to work on."""

    async def act(self, run: Any, instruction: str) -> Report: ...

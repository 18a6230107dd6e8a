"""What the manager needs of an agent."""

from dataclasses import dataclass
from typing import Any, Protocol

from evomagentic.core.ledgers import NO_USABLE_REPLY


@dataclass(frozen=True)
class Report:
    """An agent's report on its turn. See `Turn` for the fields."""

    result: str
    work: str = ""
    ok: bool = True
    advice: bool = False


NO_REPLY = Report(NO_USABLE_REPLY, ok=False)


class TeamMember(Protocol):
    """An agent on the team. `run` is a `Run`, typed as Any because `Run` imports this module."""

    @property
    def name(self) -> str: ...

    def offer(self, run: Any) -> str | None:
        """Return the agent's description for the manager, or None if it has nothing to work on in this run."""

    async def act(self, run: Any, instruction: str) -> Report: ...

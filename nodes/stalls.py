"""What code can see of a run that is going nowhere, and when it has to stop."""

import re

from evomagentic.core.ledgers import Turn
from evomagentic.core.settings import Settings
from evomagentic.core.state import RunState, Stop, Update


def repeats(turns: list[Turn]) -> bool:
    """Whether the last turn had the instruction, or the outcome, of an earlier turn of the same agent."""
    *earlier, last = turns
    return any(
        _words(turn.instruction) == _words(last.instruction) or (turn.work, turn.result) == (last.work, last.result)
        for turn in earlier
        if turn.agent == last.agent
    )


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())


def going_on(state: RunState, settings: Settings, stalls: int) -> Update:
    """The update of a run that is not done: its stalls, and a stop if it has no round or no replan left."""
    if len(state["turns"]) >= settings.max_rounds:
        reason = f"The run reached its limit of rounds, {settings.max_rounds} (--max-rounds)."
    elif stalls > settings.max_stalls and state["replans"] >= settings.max_replans and not settings.asks:
        reason = (
            f"The team stalled, and the run had reached its limit of replans, {settings.max_replans} (--max-replans)."
        )
    else:
        return {"stalls": stalls}
    return {"stalls": stalls, "stop": Stop(status="incomplete", reason=reason)}

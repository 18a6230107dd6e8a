"""What a skill would have done with a request that the agent has handled. No tool and no model is called."""

from collections.abc import Callable, Mapping
from typing import Any

from evomagentic.core.learner import Action
from evomagentic.core.tool_spec import ToolSpec
from evomagentic.core.trace import Trace, TracedCall
from evomagentic.skills.procedures.results import same
from evomagentic.skills.procedures.runs import MOST_CALLS, SKILL, Call, call_of


def compared(
    trace: Trace, tools: Mapping[str, ToolSpec], act: Callable[[Trace, Action | None], Action | None]
) -> dict[str, Any] | None:
    """Replay a skill against the agent's results.

    Returns:
        The `skill` that would have served the request, and whether its writes `matched` the agent's: None if it
        wanted a look-up that the agent did not make. None if no skill would have served it.
    """
    left = [(call, call_of(call, tools.get(call.name))) for call in trace.calls if call.status != "refused"]
    look_ups = [pair for pair in left if not pair[1].writes]
    made: list[TracedCall] = []
    action = None
    while len(made) <= MOST_CALLS:
        if (action := act(trace.model_copy(update={"calls": tuple(made), "reply": ""}), action)) is None:
            return None
        if action.declined:
            return None
        if not action.calls:
            undone = any(call.writes and traced.status == "ok" for traced, call in left)
            return {"skill": action.source, "matched": not undone}
        for planned in action.calls:
            own = TracedCall(name=planned.name, args=planned.args, agent=SKILL)
            wanted = call_of(own, tools.get(planned.name))
            if (found := next((pair for pair in left + look_ups if _is_same(pair[1], wanted)), None)) is None:
                return {"skill": action.source, "matched": False if wanted.writes else None}
            left = [pair for pair in left if pair is not found]
            made.append(own.model_copy(update={"result": found[0].result, "status": found[0].status}))
    return None


def _is_same(made: Call, wanted: Call) -> bool:
    return made.tool == wanted.tool and same(made.args, wanted.args, any_case=not wanted.writes)

"""Let a learner, such as the trained policy, override the manager's choice of agent."""

from evomagentic.core.state import RunState, Update
from evomagentic.runtime.run import Run


async def rl_override(state: RunState, run: Run) -> Update:
    """Keep the manager's step, unless a learner proposes another."""
    proposal = state["step"]
    assert proposal is not None

    if (step := run.services.learning.reroute(run.learning_request(), proposal)) is None:
        return {}
    used = run.used.model_copy(update={"overrides": run.used.overrides + 1})
    if step.agent == proposal.agent:
        return {"step": step, "used": used}
    run.announce("notice", "policy", f"The {step.agent} takes this step, instead of the {proposal.agent}.")
    return {"step": step, "used": used, "proposed": proposal.agent}

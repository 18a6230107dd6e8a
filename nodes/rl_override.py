"""A learner's choice of who acts, in place of the manager's."""

from evomagentic.core.state import RunState, Update
from evomagentic.runtime.run import Run


async def rl_override(state: RunState, run: Run) -> Update:
    """Keep the proposal, or take the first other step that a learner gives."""
    proposal = state["step"]
    assert proposal is not None

    if (step := run.services.learning.reroute(run.learning_request(), proposal)) is None:
        return {}
    used = run.used.model_copy(update={"overrides": run.used.overrides + 1})
    if step.agent == proposal.agent:
        return {"step": step, "used": used}
    run.announce("notice", "policy", f"The {step.agent} takes this step, instead of the {proposal.agent}.")
    return {"step": step, "used": used, "proposed": proposal.agent}

"""A learner's choice of who acts, in place of the manager's."""

from evomagentic.agents.consulting import consult
from evomagentic.agents.run import Run
from evomagentic.core.learner import Learner, Situation
from evomagentic.core.ledgers import Step
from evomagentic.core.state import RunState, Update


def rl_override(state: RunState, run: Run) -> Update:
    """Keep the proposal, or take the first other step that a learner gives."""
    proposal = state["step"]
    assert proposal is not None

    def ask(learner: Learner, situation: Situation) -> Step | None:
        step = Step.model_validate(learner.reroute(situation, proposal) or proposal)
        if step != proposal and step.agent not in situation.agents:
            raise ValueError(f"{step.agent!r} is not on offer; choose from {', '.join(situation.agents)}")
        return None if step == proposal else step

    if (step := next(consult(run, "reroute", ask), None)) is None:
        return {}
    used = run.used.model_copy(update={"overrides": run.used.overrides + 1})
    if step.agent == proposal.agent:
        return {"step": step, "used": used}
    run.announce("notice", "policy", f"The {step.agent} takes this step, instead of the {proposal.agent}.")
    return {"step": step, "used": used, "proposed": proposal.agent}

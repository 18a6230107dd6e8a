"""An agent's turn. The graph has this node once for each agent, under the agent's name."""

from evomagentic.core.ledgers import Turn
from evomagentic.core.state import RunState, Update
from evomagentic.runtime.member import Report
from evomagentic.runtime.questions import turn_refusal
from evomagentic.runtime.run import Run

_LONGEST_WORK = 6000


async def act(state: RunState, run: Run) -> Update:
    """Let the agent carry out the step, and add its turn to the transcript that all agents see."""
    step = state["step"]
    assert step is not None
    run.announce("step", step.agent, step.instruction)
    refused = turn_refusal(run, step.agent, step.instruction)
    report = Report(refused, ok=False) if refused else await run.services.team[step.agent].act(run, step.instruction)
    return with_turn(run, step.agent, step.instruction, report)


def with_turn(run: Run, agent: str, instruction: str, report: Report) -> Update:
    """Return the state update that appends an agent's report as a turn."""
    state = run.state
    turn = Turn(
        number=run.turn,
        plan=state["replans"],
        agent=agent,
        instead_of=state.get("proposed"),
        instruction=instruction,
        work=run.shortened(report.work, _LONGEST_WORK),
        result=run.shortened(run.files.whole(report.result)),
        ok=report.ok,
        advice=report.advice,
    )
    run.announce("turn", agent, turn.result)
    made_files = run.has_files or not run.workspace_files.is_empty()
    return {"turns": [*state["turns"], turn], "progress_ledger": None, "made_files": made_files, "used": run.used}

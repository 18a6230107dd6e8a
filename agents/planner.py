"""The planner breaks down a step that has proved hard."""

from evomagentic.agents.prompting import brief, offer_if
from evomagentic.agents.tool_loop import ToolLoop
from evomagentic.core.state import current_turns
from evomagentic.runtime.member import Report
from evomagentic.runtime.run import Run


class Planner:
    name = "planner"

    def offer(self, run: Run) -> str | None:
        """Until something has gone wrong, the manager's own plan is all the planning that is needed."""
        state = run.state
        hard = state["stalls"] or state["replans"] or any(not turn.ok for turn in current_turns(state))
        return offer_if(hard, run, self.name)

    async def act(self, run: Run, instruction: str) -> Report:
        roster = {name: offer for name, offer in run.roster().items() if name != self.name}
        report = await ToolLoop(run, self.name, brief(run, "planner", instruction=instruction, roster=roster)).report()
        return Report(report.result, ok=report.ok, advice=True)

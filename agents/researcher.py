"""The researcher reasons over what is given and known, and with `--web` looks things up."""

from evomagentic.agents.prompting import brief, say
from evomagentic.agents.tool_loop import ToolLoop
from evomagentic.agents.tools import workspace
from evomagentic.agents.tools.vision import vision_tools
from evomagentic.agents.tools.web import web_tools
from evomagentic.core.state import task_ledger
from evomagentic.runtime.member import Report
from evomagentic.runtime.run import Run


class Researcher:
    name = "researcher"

    def offer(self, run: Run) -> str:
        return say("offers", agent=self.name, files=run.has_files, tools=run.services.tools, web=run.services.web)

    async def act(self, run: Run, instruction: str) -> Report:
        web, alone = web_tools(run), task_ledger(run.state).is_one_step
        tools = [
            *(workspace.reading(run) if run.has_files or web else []),
            *vision_tools(run),
            *web,
            *run.services.tools,
        ]
        tools = run.with_learned_tools(instruction, tools)
        return await ToolLoop(
            run, self.name, brief(run, "researcher", instruction=instruction, web=bool(web), alone=alone), tools
        ).report()

"""The file manager lists, reads, searches and writes inside the workspace."""

from evomagentic.agents.prompting import brief, offer_if
from evomagentic.agents.tool_loop import ToolLoop
from evomagentic.agents.tools import workspace
from evomagentic.agents.tools.vision import vision_tools
from evomagentic.runtime.member import Report
from evomagentic.runtime.run import Run


class FileManager:
    name = "file_manager"

    def offer(self, run: Run) -> str | None:
        return offer_if(run.has_files, run, self.name)

    async def act(self, run: Run, instruction: str) -> Report:
        tools = [*workspace.reading(run), *workspace.writing(run), *workspace.organising(run), *vision_tools(run)]
        return await ToolLoop(run, self.name, brief(run, "file_manager", instruction=instruction), tools).report()

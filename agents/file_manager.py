"""The file manager lists, reads, searches and writes inside the workspace."""

from evomagentic.agents import toolbox
from evomagentic.agents.briefing import brief, say
from evomagentic.agents.conversation import Conversation
from evomagentic.agents.looking import looking
from evomagentic.agents.member import Report
from evomagentic.agents.run import Run


class FileManager:
    name = "file_manager"

    def offer(self, run: Run) -> str | None:
        return say("offers", agent=self.name) if run.has_files else None

    def act(self, run: Run, instruction: str) -> Report:
        tools = [*toolbox.reading(run), *toolbox.writing(run), *toolbox.organising(run), *looking(run)]
        return Conversation(run, self.name, brief(run, "file_manager", instruction=instruction), tools).report()

"""The researcher reasons over what is given and known, and with `--web` looks things up."""

from evomagentic.agents import toolbox
from evomagentic.agents.briefing import brief, say
from evomagentic.agents.browsing import web_tools
from evomagentic.agents.consulting import with_learned_tools
from evomagentic.agents.conversation import Conversation
from evomagentic.agents.looking import looking
from evomagentic.agents.member import Report
from evomagentic.agents.run import Run


class Researcher:
    name = "researcher"

    def offer(self, run: Run) -> str:
        return say("offers", agent=self.name, files=run.has_files, tools=run.services.tools, web=run.services.web)

    def act(self, run: Run, instruction: str) -> Report:
        web = web_tools(run)
        tools = [*(toolbox.reading(run) if run.has_files or web else []), *looking(run), *web, *run.services.tools]
        tools = with_learned_tools(run, instruction, tools)
        return Conversation(
            run, self.name, brief(run, "researcher", instruction=instruction, web=bool(web)), tools
        ).report()

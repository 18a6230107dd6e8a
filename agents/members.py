"""The team's simpler built-in agents. The coder, the tester and the critic each have a file of their own."""

from evomagentic.agents.coder import Coder
from evomagentic.agents.prompting import brief, offer_if, say
from evomagentic.agents.tool_loop import ToolLoop
from evomagentic.agents.tools import workspace
from evomagentic.agents.tools.vision import vision_tools
from evomagentic.agents.tools.web import web_tools
from evomagentic.core.ledgers import RECALLER, SKILL_WRITER, USER, WHOLE_TASK
from evomagentic.core.state import current_turns, task_ledger
from evomagentic.runtime.member import Report
from evomagentic.runtime.questions import ask
from evomagentic.runtime.run import Run


class Researcher:
    """Reasons over what is given and known, and with `--web` looks things up."""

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
        prompt = brief(run, "researcher", instruction=instruction, web=bool(web), alone=alone)
        return await ToolLoop(run, self.name, prompt, tools).report()


class FileManager:
    """Lists, reads, searches, writes and moves files inside the workspace."""

    name = "file_manager"

    def offer(self, run: Run) -> str | None:
        return offer_if(run.has_files, run, self.name)

    async def act(self, run: Run, instruction: str) -> Report:
        tools = [*workspace.reading(run), *workspace.writing(run), *workspace.organising(run), *vision_tools(run)]
        return await ToolLoop(run, self.name, brief(run, "file_manager", instruction=instruction), tools).report()


class Planner:
    """Breaks down a step that has proved hard."""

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


class MemorySearch:
    """Searches what the learners hold, in mid-run. It calls no model."""

    name = RECALLER

    def offer(self, run: Run) -> str | None:
        """Offered only after a turn, and if something was recalled. The first plan has the recalled text anyway."""
        return offer_if(run.used.memories and run.state["turns"], run, self.name)

    async def act(self, run: Run, instruction: str) -> Report:
        found = [advice.text for advice in run.recall(instruction)]
        return Report(say("recollection", found=found), advice=True)


class SkillWriter(Coder):
    """A coder that is shown a similar skill's code to adapt. What it writes may become a skill."""

    name = SKILL_WRITER

    def offer(self, run: Run) -> str | None:
        return offer_if(run.advice_for(self.name), run, self.name)


class UserProxy:
    """Puts the manager's question to the user."""

    name = USER

    def offer(self, run: Run) -> str:
        return say("offers", agent=self.name)

    async def act(self, run: Run, instruction: str) -> Report:
        question = say("open_question") if instruction == WHOLE_TASK else instruction
        answer = ask(run, "question", [len(run.state["turns"]), question], question)
        run.note_outside()
        return Report(answer or "The user has nothing to add.", advice=True)

"""The skill writer adapts a skill's code to a task that is nearly of its kind."""

from evomagentic.agents.coder import Coder
from evomagentic.agents.prompting import offer_if
from evomagentic.core.ledgers import SKILL_WRITER
from evomagentic.runtime.run import Run


class SkillWriter(Coder):
    """It works as the coder does, with that code before it. The librarian may make a skill of what it writes."""

    name = SKILL_WRITER

    def offer(self, run: Run) -> str | None:
        return offer_if(run.advice_for(self.name), run, self.name)

"""The `memory` agent searches what the learners hold, in mid-run. It calls no model."""

from evomagentic.agents.briefing import say
from evomagentic.agents.consulting import recall
from evomagentic.agents.member import Report
from evomagentic.agents.run import Run
from evomagentic.core.ledgers import RECALLER


class Recaller:
    name = RECALLER

    def offer(self, run: Run) -> str | None:
        """The first plan has what was recalled for the task anyway, and without any the prompts stay the baseline's."""
        return say("offers", agent=self.name) if run.used.memories and run.state["turns"] else None

    def act(self, run: Run, instruction: str) -> Report:
        found = [advice.text for advice in recall(run, instruction)]
        return Report(say("recollection", found=found), advice=True)

"""The `memory` agent searches what the learners hold, in mid-run. It calls no model."""

from evomagentic.agents.prompting import offer_if, say
from evomagentic.core.ledgers import RECALLER
from evomagentic.runtime.member import Report
from evomagentic.runtime.run import Run


class MemorySearch:
    name = RECALLER

    def offer(self, run: Run) -> str | None:
        """The first plan has what was recalled for the task anyway, and without any the prompts stay the baseline's."""
        return offer_if(run.used.memories and run.state["turns"], run, self.name)

    async def act(self, run: Run, instruction: str) -> Report:
        found = [advice.text for advice in run.recall(instruction)]
        return Report(say("recollection", found=found), advice=True)

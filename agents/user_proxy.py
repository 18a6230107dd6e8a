"""The user, as someone whom the manager can ask."""

from evomagentic.agents.prompting import say
from evomagentic.core.ledgers import USER, WHOLE_TASK
from evomagentic.runtime.member import Report
from evomagentic.runtime.questions import ask
from evomagentic.runtime.run import Run


class UserProxy:
    name = USER

    def offer(self, run: Run) -> str:
        return say("offers", agent=self.name)

    async def act(self, run: Run, instruction: str) -> Report:
        question = say("open_question") if instruction == WHOLE_TASK else instruction
        answer = ask(run, "question", [len(run.state["turns"]), question], question)
        run.note_outside()
        return Report(answer or "The user has nothing to add.", advice=True)

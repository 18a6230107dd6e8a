"""The critic judges an answer against the whole task, and reviews work when the manager asks."""

from evomagentic.agents import output_schemas
from evomagentic.agents.prompting import brief, offer_if
from evomagentic.agents.tool_loop import ToolLoop
from evomagentic.core.ledgers import Verdict
from evomagentic.core.state import current_turns, results
from evomagentic.runtime.member import Report
from evomagentic.runtime.run import Run


class Critic:
    name = "critic"

    def offer(self, run: Run) -> str | None:
        """Every answer gets a review anyway, so the manager is offered one only for work of several turns."""
        return offer_if(len(results(current_turns(run.state))) > 1, run, self.name)

    async def act(self, run: Run, instruction: str) -> Report:
        report = await ToolLoop(run, self.name, brief(run, "review", instruction=instruction)).report()
        return Report(report.result, ok=report.ok, advice=True)

    async def judge(self, run: Run, answer: str, tested: Verdict | None) -> Verdict:
        """Judge a final answer. If the model gives no usable verdict, the answer is rejected."""
        same = [turn.number for turn in current_turns(run.state) if turn.result == answer and len(answer) > 200]
        prompt = brief(run, "verdict", answer=answer, same_as=same[-1] if same else None, tested=tested)
        review = await run.models.ask_for(
            self.name, prompt, output_schemas.REVIEW, output_schemas.Review.model_validate
        )
        if review is None:
            return Verdict(passed=False, by="critic", reason="The critic gave no usable verdict.")
        return Verdict(passed=review.passed, by="critic", reason=run.shortened(review.review, 2000))

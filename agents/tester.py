"""The tester runs the task's check. Without one, it writes a check of the files that the team changed."""

from evomagentic.agents.prompting import brief, offer_if, sandbox_for, say
from evomagentic.agents.tool_loop import ToolLoop
from evomagentic.agents.tools import workspace
from evomagentic.backends.checks import run_check, run_on_a_copy, workspace_digest
from evomagentic.core.ledgers import Verdict
from evomagentic.core.programs import fenced, program_in
from evomagentic.runtime.member import NO_REPLY, Report
from evomagentic.runtime.questions import program_refusal
from evomagentic.runtime.run import Run

_SHOWN = 4000


class Tester:
    name = "tester"

    def offer(self, run: Run) -> str | None:
        wanted = run.task.check or run.task.workspace or changed(run)
        return offer_if(wanted, run, self.name, check=run.task.check)

    async def act(self, run: Run, instruction: str) -> Report:
        verdict = self.check(run, run.task.check) if run.task.check else await self.test(run, instruction)
        if verdict is None:
            return NO_REPLY
        return Report(f"{'Passed' if verdict.passed else 'Failed'}.\n{verdict.reason}", advice=True)

    def check(self, run: Run, command: str) -> Verdict:
        run.announce("tool", self.name, command)
        limits = run.limits(run.settings.check_seconds)
        execution = run.in_time(run_check(command, run.workspace, run.files.originals, run.sandbox, limits))
        output = run.shortened(workspace.described(execution), _SHOWN)
        return Verdict(passed=execution.ok, by="check", reason=f"$ {command}\n{output}")

    async def test(self, run: Run, instruction: str) -> Verdict | None:
        """Have the model write a check, and run it. None if it writes none. A check that crashes gets one repair."""
        prompt = brief(
            run,
            "tester",
            instruction=instruction,
            sandbox=sandbox_for(run, making=False),
            files=run.workspace_files.list(),
        )
        loop = ToolLoop(run, self.name, prompt, workspace.reading(run), free_text=True)
        verdict = None
        for _ in range(2):
            if (code := program_in(await loop.reply() or "")) is None or program_refusal(run, code):
                break
            run.announce("tool", self.name, f"running a check of {len(code.splitlines())} lines")
            outcome = run.run_program(self.name, code, lambda: _try_on_a_copy(run, code))
            verdict = Verdict(passed=outcome["ok"], by="tester", reason=f"{fenced(code)}\n{outcome['output']}")
            # A failed assertion is the work's fault. Any other error may be the check's own.
            if outcome["ok"] or "AssertionError" in outcome["output"]:
                break
            loop.tell(say("recheck", output=outcome["output"]))
        return verdict


def changed(run: Run) -> bool:
    return workspace_digest(run.workspace) != run.state["workspace_digest"]


def _try_on_a_copy(run: Run, code: str) -> dict[str, object]:
    execution = run.in_time(run_on_a_copy(code, run.workspace, run.sandbox, run.limits()))
    return {"ok": execution.ok, "output": run.shortened(workspace.described(execution), _SHOWN)}

"""The coder writes a program, sees it run and repairs it; in a workspace it also edits files and runs commands."""

from langchain_core.tools import BaseTool

from evomagentic.agents.prompting import brief, sandbox_for, say
from evomagentic.agents.tool_loop import ToolLoop
from evomagentic.agents.tools import workspace
from evomagentic.agents.tools.vision import vision_tools
from evomagentic.core.programs import fenced, program_in
from evomagentic.runtime.member import NO_REPLY, Report
from evomagentic.runtime.questions import program_refusal
from evomagentic.runtime.run import Run

MOST_REPAIRS = 2


class Coder:
    name = "coder"

    def offer(self, run: Run) -> str | None:
        return say("offers", agent=self.name, files=run.has_files, tools=run.services.tools)

    async def act(self, run: Run, instruction: str) -> Report:
        """Write a program and repair it if it fails. Its output is the report, so no call is spent on retelling it."""
        tools = run.with_learned_tools(instruction, self._tools(run))
        prompt = brief(run, "coder", instruction=instruction, sandbox=sandbox_for(run), tools=bool(tools))
        loop = ToolLoop(run, self.name, prompt, tools, free_text=True)
        report = NO_REPLY
        tried: set[str] = set()
        for _ in range(1 + MOST_REPAIRS):
            earlier = len(loop.steps)
            if (text := await loop.reply()) is None:
                break
            # After work with tools, code among prose is a quotation in its report, not a program.
            worked = any(step.call["name"] in workspace.WORKING for step in loop.steps[earlier:])
            code = None if worked and not (text.startswith("```") and text.endswith("```")) else program_in(text)
            if code is None:
                report = Report(text) if worked or not tried else report
                break
            if code in tried:
                break
            tried.add(code)
            report = self._run(run, code)
            if report.ok:
                break
            lacking = "ModuleNotFoundError" in report.result
            loop.tell(say("repair", output=report.result, python=run.sandbox.describe() if lacking else ""))
        return Report(report.result, f"{loop.work}\n{report.work}".strip(), report.ok)

    def _tools(self, run: Run) -> list[BaseTool]:
        """Offer the file tools only where there are files to use them on, since tools cost tokens in every call."""
        capable = run.services.models.for_role(self.name).model.chooses_tools_well
        if run.task.workspace or run.task.check or (capable and run.has_files):
            return [
                *workspace.reading(run),
                *workspace.writing(run),
                *workspace.running(run),
                *vision_tools(run),
                *run.services.tools,
            ]
        return list(run.services.tools)

    def _run(self, run: Run, code: str) -> Report:
        def execute() -> dict[str, object]:
            execution = run.execute(run.sandbox.run_python, code)
            silent = execution.ok and not execution.output.strip()
            return {"ok": execution.ok, "output": "" if silent else run.shortened(workspace.described(execution))}

        if refused := program_refusal(run, code):
            return Report(refused, fenced(code), ok=False)
        run.announce("tool", self.name, f"running a program of {len(code.splitlines())} lines")
        outcome = run.run_program(self.name, code, execute)
        if not outcome["output"]:
            return Report(fenced(code), say("silent_program"))
        return Report(outcome["output"], f"{fenced(code)}\nOutput:", outcome["ok"])

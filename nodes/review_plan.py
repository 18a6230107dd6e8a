"""Let a person approve, edit or refuse the plan, with `--review`."""

import itertools
import re

from evomagentic.agents.manager import amend_plan
from evomagentic.agents.output_schemas import match_agent
from evomagentic.agents.prompting import say
from evomagentic.core.ledgers import Step, steps_in_words
from evomagentic.core.state import RunState, Stop, Update, task_ledger
from evomagentic.nodes.plan import announced
from evomagentic.runtime.questions import ask, is_no, is_yes
from evomagentic.runtime.run import Run

_STEP = re.compile(r"\s*(?:\d+[.)]|[-*])?\s*([\w -]{1,64}):\s*(\S.*)")


async def review_plan(state: RunState, run: Run) -> Update:
    """Ask until the plan is approved, replaced or refused. Any other answer goes to the manager, who plans again."""
    ledger, wishes = task_ledger(state), list[str]()
    for attempt in itertools.count():
        answer = ask(run, "plan", [state["replans"], attempt], say("review_plan", steps=steps_in_words(ledger.steps)))
        if is_no(answer):
            return {"stop": Stop(status="incomplete", reason="The user refused the plan.")}
        if is_yes(answer):
            break
        run.note_outside()
        if steps := _steps_in(answer, run):
            ledger = ledger.model_copy(update={"steps": steps})
            break
        wishes += [answer] if answer else []
        ledger = await amend_plan(run, ledger, wishes) if answer else ledger
    if ledger != state["task_ledger"]:
        announced(ledger, run)
    return {"task_ledger": ledger, "told": [*state.get("told", []), *wishes]}


def _steps_in(answer: str, run: Run) -> list[Step]:
    """Parse lines such as `coder: fix it` into steps. Other lines continue a step. Empty if the first is no step."""
    steps: list[Step] = []
    for line in filter(str.strip, answer.splitlines()):
        found = _STEP.fullmatch(line)
        if found and len(found[1].split()) <= 2 and (agent := match_agent(found[1], run.roster())):
            steps.append(Step(agent=agent, instruction=found[2].strip()))
        elif not steps:
            return []
        else:
            steps[-1] = Step(agent=steps[-1].agent, instruction=f"{steps[-1].instruction}\n{line.strip()}")
    return steps

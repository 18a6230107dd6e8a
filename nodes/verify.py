"""Check an answer, and say what checked it.

A check decides alone. The tester runs when files changed. The critic judges the team's answers, and the assistant's
only on types of task where it has caught confirmed failures.
"""

from evomagentic.agents.critic import Critic
from evomagentic.agents.critic_record import critic_judges_assistant, critic_vouches
from evomagentic.agents.structured_output import shape
from evomagentic.agents.tester import Tester, changed
from evomagentic.core.ledgers import ASSISTANT, OUTRIGHT, Verdict
from evomagentic.core.state import RunState, Stop, Update
from evomagentic.nodes.check_progress import not_done
from evomagentic.nodes.deliverables import take_back_files
from evomagentic.runtime.run import Run

UNCHECKED = "Nothing checked this answer."


async def verify(state: RunState, run: Run) -> Update:
    """Judge the answer, if anything is there to judge it. A rejection counts as a stall."""
    progress = state["progress_ledger"]
    assert progress is not None
    verdict, answer = await _judge(run, progress.answer)
    if verdict is None:
        unchecked = progress.model_copy(update={"answer": answer})
        return {"progress_ledger": unchecked, "stop": Stop(status="done", reason=UNCHECKED)}
    verdict = verdict.model_copy(update={"answer": answer})
    run.announce("verdict", verdict.by, f"{'passed' if verdict.passed else 'rejected'}: {verdict.reason}")
    *earlier, last = state["turns"]
    if last.agent == OUTRIGHT and not verdict.passed:
        # An agent starts afresh, and is not shown an answer that could mislead it.
        take_back_files(run)
        failed = last.model_copy(update={"verdict": verdict, "ok": False, "plan": -1})
        return {"turns": [failed], "progress_ledger": None, "used": run.used.model_copy(update={"skill": None})}
    update = {"turns": [*earlier, last.model_copy(update={"verdict": verdict})]}
    if verdict.passed:
        return update
    used = run.used.model_copy(update={"skill": None, "policy": None})
    return update | {"reply_id": None, "used": used} | not_done(state, run.settings, state["stalls"] + 1)


async def _judge(run: Run, answer: str) -> tuple[Verdict | None, str]:
    """Return the verdict, or None if nothing judges the answer, and the answer in the caller's `response_format`."""
    tested, author = await _test(run), run.state["turns"][-1].agent
    if tested and not tested.passed:
        return tested, answer
    if form := run.services.response_format:
        if (shaped := await shape(run, answer, form)) is None:
            return Verdict(passed=False, by="format", reason="It does not fill the schema."), answer
        answer = run.shortened(shaped)
    if (tested and tested.by == "check") or (author == ASSISTANT and not critic_judges_assistant(run)):
        return tested, answer
    if author == OUTRIGHT and run.state["trusted"]:
        return Verdict(passed=True, by="skill", reason=f"{run.used.skill} is trusted."), answer
    run.announce("working", Critic.name, "judging the answer")
    verdict = await Critic().judge(run, answer, tested)
    vouches = not verdict.passed or critic_vouches(run)
    return verdict.model_copy(update={"tested": tested is not None, "vouches": vouches}), answer


async def _test(run: Run) -> Verdict | None:
    """Run the user's check, or have the tester check changed files. A skill's code is tested, so its files are not."""
    if not run.task.check and (run.state["turns"][-1].agent == OUTRIGHT or not changed(run)):
        return None
    run.announce("working", Tester.name, "testing")
    return Tester().check(run, run.task.check) if run.task.check else await Tester().test(run, "")

"""Nothing is done until the tester and the critic pass it. A check, where there is one, decides alone."""

from evomagentic.agents.critic import Critic
from evomagentic.agents.structured_output import shape
from evomagentic.agents.tester import Tester, changed
from evomagentic.core.ledgers import OUTRIGHT, Verdict
from evomagentic.core.state import RunState, Update
from evomagentic.nodes.stalls import going_on
from evomagentic.runtime.run import Run


async def verify(state: RunState, run: Run) -> Update:
    """Judge the manager's answer. A rejection counts as a stall."""
    assert state["progress_ledger"] is not None
    verdict = await _judge(run, state["progress_ledger"].answer)
    run.announce("verdict", verdict.by, f"{'passed' if verdict.passed else 'rejected'}: {verdict.reason}")
    *earlier, last = state["turns"]
    if last.agent == OUTRIGHT and not verdict.passed:
        # The team starts afresh, and is not shown an answer that could mislead it.
        failed = last.model_copy(update={"verdict": verdict, "ok": False, "plan": -1})
        return {"turns": [failed], "progress_ledger": None, "used": run.used.model_copy(update={"skill": None})}
    update = {"turns": [*earlier, last.model_copy(update={"verdict": verdict})]}
    return update if verdict.passed else update | going_on(state, run.settings, state["stalls"] + 1)


async def _judge(run: Run, answer: str) -> Verdict:
    tested = await _test(run)
    if tested and not tested.passed:
        return tested.model_copy(update={"answer": answer})
    if form := run.services.response_format:
        if (shaped := await shape(run, answer, form)) is None:
            return Verdict(passed=False, by="format", reason="It does not fill the schema.", answer=answer)
        answer = run.shortened(shaped)
    if tested and tested.by == "check":
        return tested.model_copy(update={"answer": answer})
    if run.state["turns"][-1].agent == OUTRIGHT and run.state["trusted"]:
        return Verdict(passed=True, by="skill", reason=f"{run.used.skill} is trusted.", answer=answer)
    run.announce("working", Critic.name, "judging the answer")
    return (await Critic().judge(run, answer, tested)).model_copy(update={"answer": answer})


async def _test(run: Run) -> Verdict | None:
    if not run.task.check and not changed(run):
        return None
    run.announce("working", Tester.name, "testing")
    return Tester().check(run, run.task.check) if run.task.check else await Tester().test(run, "")

"""The graph's nodes and edges."""

from collections.abc import Callable
from typing import Any, Literal

from langgraph.graph import END, START, StateGraph
from langgraph.runtime import Runtime

from evomagentic.core.context import Context
from evomagentic.core.ledgers import ASSISTANT
from evomagentic.core.state import RunInput, RunOutput, RunState, Update, latest_verdict
from evomagentic.nodes.act import act
from evomagentic.nodes.ask_user import ask_user
from evomagentic.nodes.assistant import assistant
from evomagentic.nodes.check_progress import check_progress
from evomagentic.nodes.finish import finish
from evomagentic.nodes.intake import intake
from evomagentic.nodes.learn import learn
from evomagentic.nodes.plan import plan
from evomagentic.nodes.recall_memory import recall_memory
from evomagentic.nodes.replan import replan
from evomagentic.nodes.review_plan import review_plan
from evomagentic.nodes.rl_override import rl_override
from evomagentic.nodes.route import route
from evomagentic.nodes.try_skill import try_skill
from evomagentic.nodes.verify import verify
from evomagentic.nodes.wrapper import as_runnable, wrapped
from evomagentic.runtime.run import starts_with_team
from evomagentic.runtime.services import Services

STEPS = {
    step.__name__: step
    for step in (
        recall_memory,
        try_skill,
        assistant,
        plan,
        route,
        rl_override,
        check_progress,
        replan,
        verify,
        finish,
        learn,
    )
}


def wire(services: Services) -> StateGraph[RunState, Context, RunInput, RunOutput]:
    async def start(state: RunState, runtime: Runtime[Any]) -> Update:
        return intake(state, runtime, services)

    def first_worker(state: RunState) -> Literal["assistant", "plan"]:
        tried = any(turn.agent == ASSISTANT for turn in state["turns"])
        needs_only_a_reply = state["used"].skill is not None
        return "plan" if tried or (starts_with_team(services, state) and not needs_only_a_reply) else "assistant"

    def after_skill(state: RunState) -> Literal["verify", "assistant", "plan", "ask_user", "finish"]:
        return stopped(state) or ("verify" if state["progress_ledger"] else first_worker(state))

    def ask(state: RunState, runtime: Runtime[Any]) -> Any:
        return ask_user(state, runtime, services)

    def stalled(state: RunState) -> bool:
        return state["stalls"] > services.settings.max_stalls

    def after_progress(state: RunState) -> Literal["route", "replan", "verify", "finish"]:
        if state["stop"]:
            return "finish"
        if state["progress_ledger"] and state["progress_ledger"].done:
            return "verify"
        return "replan" if stalled(state) else "route"

    def after_verify(state: RunState) -> Literal["route", "assistant", "plan", "replan", "ask_user", "finish"]:
        if end := stopped(state):
            return end
        if (verdict := latest_verdict(state)) and verdict.passed:
            return "finish"
        if state["task_ledger"] is None:
            return first_worker(state)
        return "replan" if stalled(state) else "route"

    graph = StateGraph(RunState, Context, input_schema=RunInput, output_schema=RunOutput)
    graph.add_node("intake", as_runnable("intake", start))
    reviewing = {"review_plan": review_plan} if services.settings.review else {}
    first = next(iter(reviewing), "route")
    asking = (*services.team, "try_skill", ASSISTANT, "verify", "replan", *reviewing)
    graph.add_node("ask_user", ask, destinations=asking)
    for name, node in (STEPS | reviewing | dict.fromkeys(services.team, act)).items():
        graph.add_node(name, wrapped(name, node, services))

    graph.add_edge(START, "intake")
    graph.add_conditional_edges("intake", after_intake)
    graph.add_conditional_edges("recall_memory", after_recall)
    graph.add_conditional_edges("try_skill", after_skill)
    graph.add_conditional_edges(ASSISTANT, after_assistant)
    for planned, onward in {"plan": first, "replan": first, **dict.fromkeys(reviewing, "route")}.items():
        graph.add_conditional_edges(planned, unless_stopped(onward), [onward, "ask_user", "finish"])
    graph.add_edge("route", "rl_override")
    graph.add_conditional_edges("rl_override", to_agent, list(services.team))
    for agent in services.team:
        graph.add_conditional_edges(agent, unless_stopped("check_progress"), ["check_progress", "ask_user", "finish"])
    graph.add_conditional_edges("check_progress", after_progress)
    graph.add_conditional_edges("verify", after_verify)
    graph.add_edge("finish", "learn")
    graph.add_edge("learn", END)
    return graph


def after_intake(state: RunState) -> Literal["recall_memory", "finish"]:
    return "finish" if state["stop"] else "recall_memory"


def after_recall(state: RunState) -> Literal["try_skill", "finish"]:
    return "finish" if state["stop"] else "try_skill"


def after_assistant(state: RunState) -> Literal["verify", "plan", "ask_user", "finish"]:
    return stopped(state) or ("verify" if state["progress_ledger"] else "plan")


def stopped(state: RunState) -> Literal["ask_user", "finish"] | None:
    """Return the next node of a run that has paused or ended, or None if it can go on."""
    if (stop := state["stop"]) is None:
        return None
    return "ask_user" if stop.status == "paused" else "finish"


def to_agent(state: RunState) -> str:
    assert state["step"] is not None
    return state["step"].agent


def unless_stopped(onward: str) -> Callable[[RunState], str]:
    def after(state: RunState) -> str:
        return stopped(state) or onward

    return after

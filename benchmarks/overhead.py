"""Compare the team with both peers on an instant scripted model: `python benchmarks/overhead.py`."""

import argparse
import json
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.messages.utils import count_tokens_approximately
from langchain_core.outputs import ChatGeneration, ChatResult
from pydantic import Field

from evomagentic import Settings
from evomagentic.backends.models.client import Client
from evomagentic.backends.models.prompt import Request
from evomagentic.backends.models.replies import Reply
from evomagentic.core.errors import missing_extra
from evomagentic.core.task import Task
from evomagentic.evals.condition import Condition
from evomagentic.evals.controls import Team
from evomagentic.graph.builder import provide

TASK = (
    "A bakery sells 120 loaves on each weekday and 180 on each day of the weekend, at $4 a loaf. Ingredients cost "
    "$1.50 a loaf, wages are $900 a week and rent is $350 a week. What is its profit in four weeks, in dollars?"
)
ANSWER = "4600"
FACTS = {
    "given": [
        "120 loaves are sold on a weekday and 180 on a weekend day",
        "A loaf sells for $4 and its ingredients cost $1.50",
        "Wages are $900 a week and rent is $350 a week",
    ],
    "to_look_up": [],
    "to_derive": ["The loaves sold in a week", "The weekly revenue and costs", "The profit in four weeks"],
    "guesses": ["The bakery opens on all seven days"],
}


class LeanTeam(Team):
    """The team as users get it, with `--team always`."""

    team = "always"


@dataclass(frozen=True)
class Turn:
    """No text holds a program, which would take AutoGen a turn more than the others and time the sandbox."""

    agent: str
    instruction: str
    text: str


ONE_STEP = [
    Turn(
        "researcher",
        "Work out the weekly revenue and costs, and from them the profit in four weeks.",
        "The bakery sells 5 x 120 = 600 loaves on weekdays and 2 x 180 = 360 at the weekend, which is 960 a week. At "
        "$4 each they bring in $3,840. Their ingredients cost 960 x $1.50 = $1,440, and wages and rent add $1,250, so "
        "the costs are $2,690 a week. That leaves $1,150 a week, and in four weeks the profit is $4,600.\nAnswer: 4600",
    )
]
FIVE_STEPS = [
    Turn(
        "researcher",
        "Work out how many loaves the bakery sells in one week.",
        "A week has five weekdays and two weekend days, and I take the bakery to be open on all of them. On weekdays "
        "it sells 5 x 120 = 600 loaves. At the weekend it sells 2 x 180 = 360 loaves. Nothing is said of loaves left "
        "unsold, so the number baked is the number sold. Together that makes 600 + 360 = 960 loaves in one week.",
    ),
    Turn(
        "coder",
        "Compute the weekly revenue from the number of loaves and their price.",
        "The revenue is the number of loaves times the price, which is the same on every day. The weekday loaves "
        "bring in 600 x $4 = $2,400 and the weekend loaves 360 x $4 = $1,440. As a check, 960 x $4 gives the same "
        "sum. The task names no other income, discount or tax, so the revenue for one week is $3,840.",
    ),
    Turn(
        "researcher",
        "Add up all the costs of one week: ingredients, wages and rent.",
        "There is one cost that depends on sales and two that do not. Ingredients cost $1.50 for each of the 960 "
        "loaves, which is $1,440. Wages are $900 and rent is $350, both already stated by the week, so the fixed "
        "costs are $1,250. Adding the two kinds gives $1,440 + $1,250 = $2,690 as the costs of one week.",
    ),
    Turn(
        "coder",
        "Compute the profit of one week from the revenue and the costs.",
        "Profit is revenue less costs, so one week gives $3,840 - $2,690 = $1,150. The margin confirms it by another "
        "route: each loaf earns $4 - $1.50 = $2.50, so 960 loaves earn $2,400, and taking away the fixed costs of "
        "$1,250 leaves the same amount. The two ways agree that the profit of one week is $1,150.",
    ),
    Turn(
        "researcher",
        "Work out the profit in four weeks, and state it in dollars.",
        "Sales and costs are the same in every week, so four weeks give four times the weekly profit: 4 x $1,150 = "
        "$4,600. From the totals, the revenue is 4 x $3,840 = $15,360 and the costs are 4 x $2,690 = $10,760, whose "
        "difference is the same. The bakery's profit in four weeks is therefore 4600 dollars.",
    ),
]

Script = Iterator[tuple[str, str]]
"""The role that has to ask next, and its reply."""


def team_script(turns: list[Turn]) -> Script:
    steps = [{"agent": turn.agent, "instruction": turn.instruction} for turn in turns]
    yield "manager", json.dumps({**FACTS, "steps": steps})
    for number, turn in enumerate(turns):
        if number:
            going = {"progressing": True, "in_loop": False, "next_agent": turn.agent, "instruction": turn.instruction}
            yield "manager", json.dumps({"done": False, **going})
        yield turn.agent, turn.text
    if len(turns) > 1:  # The result of a lone step is the answer.
        yield "manager", json.dumps({"done": True, "answer": ANSWER})
    yield "critic", json.dumps({"review": "The sums hold, and they answer the question.", "passed": True})


def peer_script(turns: list[Turn]) -> Script:
    yield "manager", "\n".join(f"{kind}: {'; '.join(facts)}" for kind, facts in FACTS.items())
    yield "manager", "\n".join(f"- {turn.agent.title()}: {turn.instruction}" for turn in turns)
    for turn in turns:
        yield "manager", _peer_ledger(turn, done=False)
        yield turn.agent, turn.text
    yield "manager", _peer_ledger(turns[-1], done=True)
    yield "manager", ANSWER


def _peer_ledger(turn: Turn, done: bool) -> str:
    answers = {
        "is_request_satisfied": done,
        "is_in_loop": False,
        "is_progress_being_made": True,
        "next_speaker": turn.agent.title(),
        "instruction_or_question": turn.instruction,
    }
    return json.dumps({name: {"reason": "The plan says so.", "answer": answer} for name, answer in answers.items()})


class Instant(BaseChatModel):
    """It has no native tool calls, so any tool definitions are among the messages that it keeps."""

    reply: str = ""
    requests: list[list[BaseMessage]] = Field(default_factory=list)

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def _generate(self, messages: list[BaseMessage], *args: Any, **kwargs: Any) -> ChatResult:
        self.requests.append(messages)
        return ChatResult(generations=[ChatGeneration(message=AIMessage(self.reply))])


class Prompter(Client):
    """Gives the model its next reply, going by the order and the roles of calls and never by their wording."""

    script: Script

    async def complete(
        self, request: Request, role: str, deadline: float | None, notify: Callable[[str], None]
    ) -> Reply:
        assert isinstance(self.model.chat, Instant)
        expected, self.model.chat.reply = next(self.script, ("nobody", ""))
        assert role == expected, f"The script has a reply for {expected} next, but {role} asked."
        return await super().complete(request, role, deadline, notify)


@dataclass(frozen=True)
class Figures:
    calls: float
    tokens: float
    wall_ms: float
    cpu_ms: float


def measure(system: type[Condition], turns: list[Turn], runs: int, home: Path) -> Figures:
    model = Instant()
    services = provide(model, Settings(home=home))
    prompter = Prompter(services.models.main.model, services.settings)
    condition = system(replace(services, models=services.models.wrapped(lambda client: prompter)))
    walls, cpus = [], []
    for _ in range(1 + runs):
        model.requests.clear()
        prompter.script = team_script(turns) if system is LeanTeam else peer_script(turns)
        wall, cpu = time.perf_counter(), time.process_time()
        attempt = condition.attempt(Task(text=TASK))
        walls.append(1000 * (time.perf_counter() - wall))
        cpus.append(1000 * (time.process_time() - cpu))
        assert (attempt.status, attempt.steps, attempt.answer) == ("done", len(turns), ANSWER), attempt
        assert next(prompter.script, None) is None, f"{system.__name__} left replies unused."
    tokens = sum(map(count_tokens_approximately, model.requests))
    return Figures(len(model.requests), tokens, statistics.median(walls[1:]), statistics.median(cpus[1:]))


def rows(run: str, figures: dict[str, Figures]) -> Iterator[list[str]]:
    columns = {name: list(vars(measured).values()) for name, measured in figures.items()}
    for name, values in columns.items():
        yield [run, name, *(f"{value:,.0f}" for value in values)]
    ratios = [ours / min(theirs) for ours, *theirs in zip(*columns.values(), strict=True)]
    yield [run, "ours / cheaper peer", *(f"{ratio:.2f}" for ratio in ratios)]


def systems() -> dict[str, type[Condition]]:
    try:
        from evomagentic.evals.peers.agent_framework import AgentFramework
        from evomagentic.evals.peers.autogen import AutoGen
    except ImportError as error:
        raise SystemExit(str(missing_extra("This comparison", "peers"))) from error
    return {"ours": LeanTeam, "autogen": AutoGen, "agent-framework": AgentFramework}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=9, help="timed runs of each system, after one to warm up")
    runs = parser.parse_args().runs
    if runs < 1:
        parser.error("--runs is at least 1")
    os.environ["LANGSMITH_TRACING"] = "false"
    compared = systems()
    print("| Run | System | Calls | Prompt tokens | Overhead, wall ms | Overhead, CPU ms |\n|---|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        for run, turns in {"One step": ONE_STEP, "Five steps": FIVE_STEPS}.items():
            figures = {name: measure(system, turns, runs, Path(folder, name)) for name, system in compared.items()}
            for row in rows(run, figures):
                print(f"| {' | '.join(row)} |")
    print(
        f"\nFrom a scripted model that replies at once. Times are medians of {runs} runs after a warm-up. Tokens are "
        "LangChain's approximate count (about 4 characters each) of every message sent; reply schemas are not counted."
    )


if __name__ == "__main__":
    main()

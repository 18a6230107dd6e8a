"""Measure a predictor against the agent, by replaying conversations in which nothing was read ahead."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from evomagentic.core.learner import Action
from evomagentic.core.tool_spec import ToolSpec
from evomagentic.core.trace import BY_READ_AHEAD, Trace, TracedCall
from evomagentic.skills.read_ahead.candidates import size_of
from evomagentic.skills.read_ahead.predictor import Predictor
from evomagentic.skills.read_ahead.replay import Replayed, messages_of, replay, turns_of
from evomagentic.skills.read_ahead.training import TURNS, is_the_agents

_LATEST, _FEWEST_LOSSES = 10, 3


class Trial(NamedTuple):
    """What one tool's reads would have done in one conversation."""

    reads: int = 0
    wanted: int = 0
    calls_saved: float = 0
    tokens_saved: float = 0
    """Input tokens saved, less those of the unwanted results."""

    @classmethod
    def total(cls, trials: Iterable["Trial"]) -> "Trial":
        return cls._make(map(sum, zip(cls(), *trials, strict=True)))


def model_use(turns: Sequence[Trace]) -> tuple[int, int]:
    """The model calls of consecutive turns, and their input tokens at four characters each."""
    calls = tokens = 0
    for turn in turns:
        size = sum(map(len, turn.instructions)) + sum(map(size_of, turn.history))
        for message in messages_of(turn):
            if message.role == "assistant" and all(map(is_the_agents, message.calls)):
                calls, tokens = calls + 1, tokens + size // 4
            size += size_of(message)
    return calls, tokens


def try_on(predictor: Predictor, last: Trace, tools: Sequence[ToolSpec]) -> dict[str, Trial]:
    """Each tool's trial in the conversation that ends with this turn. `tools` are those that are read-only now."""
    offered = {tool.name for tool in last.tools}
    tools = tuple(tool for tool in tools if tool.name in offered or not offered)
    turns = list(turns_of(last.model_copy(update={"tools": tools})))
    turns = turns[(len(turns) - 1) // TURNS * TURNS :]
    samples = {name: "?" * int(4 * habits.tokens) for name, habits in predictor.habits.items()}

    def next_step(trace: Trace) -> Action:
        return Action(calls=tuple(predictor.reads(trace, predictor.habits)), together=True, by=BY_READ_AHEAD)

    played = replay(turns, next_step, samples)
    reads = Counter(call.name for one in played for call in one.trace.calls if call.agent == BY_READ_AHEAD)
    wanted, lost = reads - Counter(call.name for one in played for call in one.wasted), Counter[str]()
    for call, prompts in _wasted(played):
        lost[call.name] += prompts * len(call.result) // 4
    (calls, tokens), (calls_left, tokens_left) = model_use(turns), model_use([one.trace for one in played])
    gained = tokens - tokens_left + lost.total() + predictor.overhead * (calls - calls_left)
    shares = {name: wanted[name] / (wanted.total() or 1) for name in reads}
    return {
        name: Trial(reads[name], wanted[name], round(share * (calls - calls_left), 2), int(share * gained - lost[name]))
        for name, share in shares.items()
    }


def _wasted(played: Sequence[Replayed]) -> Iterable[tuple[TracedCall, int]]:
    """Each read that was not wanted, with the number of prompts that carried its result."""
    prompts = 0
    for one in reversed(played):
        for message in reversed(messages_of(one.trace)):
            yield from ((call, prompts) for call in message.calls if call in one.wasted)
            prompts += message.role == "assistant" and all(map(is_the_agents, message.calls))


def objection(trials: Sequence[Trial]) -> str:
    """Return the reason to stop reading a tool ahead, going by its latest trials, or "" if there is none."""
    total = Trial.total(latest := trials[-_LATEST:])
    if sum(trial.wanted < trial.reads for trial in latest) < _FEWEST_LOSSES:
        return ""
    if 2 * total.wanted < total.reads:
        return f"the agent wanted only {total.wanted} of the last {total.reads} reads that were tried against it"
    return "its unwanted results cost more tokens than the others saved" if total.tokens_saved < 0 else ""

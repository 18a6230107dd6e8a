"""The limits on a learner's step (`Limits`), and the record of the steps taken so far in a request (`Steps`)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from langchain_core.messages import AIMessage, ToolCall
from pydantic import BaseModel

from evomagentic.core.learner import Action
from evomagentic.core.result import Used
from evomagentic.core.trace import BY_POLICY, BY_READ_AHEAD, BY_SKILL, ModelCall, Trace
from evomagentic.learning.messages import OURS, call_id

ALL, CHEAP = "all", "cheap"
"""The keys in `Trace.reasons` for why no learner was asked, and for what became of the cheap model."""


@dataclass(frozen=True)
class Limits:
    """What the app and its provider allow a learner at one step."""

    steps_left: int | None = None
    """How many more messages may have tool calls, with room left for the reply."""
    calls_left: int | None = None
    no_calls: Callable[[], str | None] = lambda: None
    """Gives the reason why a learner may not call a tool now, or None if it may."""
    no_reply: Callable[[str], str | None] = lambda reply: None
    """Gives the reason why a reply is not allowed, such as that it does not fit the output schema, or None."""

    def objection(self, action: Action) -> str | None:
        """The reason why the host cannot carry out an action, or None if it can."""
        if not action.calls:
            return self.no_reply(action.reply or "")
        if self.steps_left is not None and self.steps_left < (1 if action.together else len(action.calls)):
            return "the app's limit on steps or model calls leaves no room for its calls"
        if self.calls_left is not None and self.calls_left < len(action.calls):
            return "the app's limit on tool calls leaves no room for its calls"
        return self.no_calls()


class Steps(BaseModel):
    """What a request's messages do not show about its steps. A host keeps it for the request's record."""

    previous: Action | None = None
    """The latest step, if a learner took it or chose its model."""
    reasons: dict[str, str] = {}
    skill: str | None = None
    """The skill that has made all its calls."""
    reply_by: str = ""
    model_calls: list[ModelCall] = []

    def note(self, action: Action) -> None:
        """Record a step. Each learner keeps its first reason, unless it took this step or the one before."""
        active = {action.learner, self.previous and self.previous.learner}
        is_taken = not action.declined or action.model == "cheap"
        self.reasons |= {
            name: why for name, why in action.reasons.items() if name in active or name not in self.reasons
        }
        if action.calls and action.learner == BY_READ_AHEAD:
            self.reasons.pop(BY_READ_AHEAD, None)  # `added_to` names all its calls, and not just this step's.
        self.previous = action.model_copy(update={"reasons": {}}) if is_taken else None
        self.reply_by = action.by if action.reply is not None else ""
        if action.finished or self.reply_by == BY_SKILL:
            self.skill = action.source

    def added_to(self, trace: Trace) -> Trace:
        """Copy the reasons and model calls into a trace. Read-ahead's reason starts with the look-ups that it made."""
        reasons = self.reasons
        if read := dict.fromkeys(call.name for call in trace.calls if call.agent == BY_READ_AHEAD):
            then = f". After that, {reasons[BY_READ_AHEAD]}" if BY_READ_AHEAD in reasons else ""
            reasons = reasons | {BY_READ_AHEAD: f"it called {', '.join(read)} before the model asked{then}"}
        known = {"reasons": reasons, "reply_by": self.reply_by, "model_calls": tuple(self.model_calls)}
        return trace.model_copy(update=known)

    def used(self, trace: Trace, used: Used) -> Used:
        """Add to `used` the part that learners took in the finished request."""
        makers = [call.agent for call in trace.calls]
        by_models = set(makers) - {BY_SKILL, BY_READ_AHEAD, BY_POLICY}
        policy: Literal["decision", "cheap"] | None = None
        if BY_POLICY in (self.reply_by, *makers):
            policy = "decision"
        elif self.model_calls and all(call.cheap for call in self.model_calls):
            policy = "cheap"
        # A model that makes calls after a skill has finished has found its work incomplete.
        is_served = self.reply_by == BY_SKILL or not (by_models and makers[-1] in by_models)
        skill = self.skill if is_served else None
        return used.model_copy(update={"skill": skill, "policy": policy, "read_ahead": makers.count(BY_READ_AHEAD)})


def message_of(action: Action, run_id: str, step: int | str) -> AIMessage:
    """Turn a learner's step into an assistant's message. Its ids are stable, so a resumed run gets the same ones."""
    calls = [
        ToolCall(name=call.name, args=call.args, id=call_id(action.by, run_id, step, place), type="tool_call")
        for place, call in enumerate(action.next_calls)
    ]
    text, about = "" if calls else action.reply or "", {action.by: action.source}
    return AIMessage(text, tool_calls=calls, id=f"{OURS}-{run_id}-{step}", response_metadata=about)

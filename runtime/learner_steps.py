"""Ask the learners before each model call. Their answers are journalled, so that a resumed run takes the same steps."""

from collections.abc import Sequence
from functools import partial

from langchain_core.messages import AIMessage, BaseMessage

from evomagentic.backends.models.inserted_calls import refusal
from evomagentic.core.learner import Action
from evomagentic.core.ledgers import ASSISTANT
from evomagentic.core.trace import ModelCall
from evomagentic.core.usage import Usage
from evomagentic.learning.steps import Limits, message_of
from evomagentic.runtime.run import Run
from evomagentic.runtime.tracing import STEPS, steps_in

_MOST_STEPS = 200
"""The most steps that learners take in one node, so that a faulty learner cannot keep a run going."""


class LearnerSteps:
    """One node's steps. Call `next`, and then `take` to use a learner's step, or `asked` after calling the model."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self.steps = steps_in(run.journal)
        self._action, self._number, self._is_new = Action(), 0, False
        # An answer that was rejected is not offered again.
        self._asks = bool(run.services.learning.having("act")) and not any(turn.verdict for turn in run.state["turns"])

    def next(self, messages: Sequence[BaseMessage] = ()) -> Action:
        """Return what the learners propose now. `messages` are this turn's, as the model would be sent them."""
        run, self._number = self._run, self._number + 1
        stored = run.journal.get(self._key)
        self._is_new = stored is None
        if stored:
            run.meter.usage |= {role: Usage(**usage) for role, usage in stored["usage"].items()}
            self._action = Action(**stored["action"])
        elif left := (run.journal.get(STEPS) or {}).get("left"):
            self._action = Action(**left)
        elif self._asks:
            no_calls = partial(refusal, run.services.models.for_role(ASSISTANT).model.chat, messages)
            request = run.learning_request(Limits(_MOST_STEPS - self._number, None, no_calls))
            self._action = run.services.learning.next_step(request, run.trace(), self.steps.previous)
        else:
            self._action = Action()
        return self._action

    def take(self) -> AIMessage:
        """Record the learner's step, and return it as the message that the model would have given."""
        self._keep()
        return message_of(self._action, self._run.state["run_id"], f"{self._run.node}-{self._number}")

    def asked(self, *calls: ModelCall, reasons: dict[str, str] | None = None) -> None:
        """Record that a model took the step, with these calls."""
        if self._is_new:
            step = max((call.step or 0 for call in self._run.trace().calls), default=-1) + 1
            self.steps.model_calls += [call.model_copy(update={"step": step}) for call in calls]
        model = "cheap" if calls and calls[-1].cheap else "main"
        self._action = self._action.model_copy(update={"model": model})
        self._keep(reasons)

    def leave(self) -> None:
        """Save the proposed step without taking it, so that the assistant's node need not ask the learners again."""
        action = self._action
        if self._is_new and action != Action():
            reasons = {name: why for name, why in action.reasons.items() if action.declined or name != action.learner}
            self.steps.note(Action(reasons=reasons, finished=action.finished, source=action.source))
            self._run.journal.put_all(
                {self._key: self._entry(), STEPS: self._steps(left=action.model_dump(mode="json"))}
            )

    @property
    def _key(self) -> str:
        return f"step/{self._run.scope}/{self._number}"

    def _keep(self, reasons: dict[str, str] | None = None) -> None:
        if self._is_new:
            self.steps.note(self._action)
            self.steps.reasons |= reasons or {}
            self._run.journal.put_all({self._key: self._entry(), STEPS: self._steps()})

    def _entry(self) -> dict[str, object]:
        """The step's journal entry. It omits usage in the assistant's node, where replaying a call counts it."""
        usage = self._run.meter.usage
        spent = {role: usage[role].model_dump() for role in usage if self._run.node != ASSISTANT}
        return {"action": self._action.model_dump(mode="json"), "usage": spent}

    def _steps(self, **more: object) -> dict[str, object]:
        return {"steps": self.steps.model_dump(mode="json"), **more}

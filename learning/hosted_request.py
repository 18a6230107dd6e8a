"""One request to a user's own agent: its advice, the steps that learners take in it, and its record."""

from dataclasses import replace
from functools import cached_property
from typing import Any

from evomagentic.core.budget import BudgetMeter
from evomagentic.core.learner import Action, Advice, Workshop
from evomagentic.core.ledgers import ASSISTANT
from evomagentic.core.redaction import redact
from evomagentic.core.result import Result, Used
from evomagentic.core.trace import BY_SKILL, Trace
from evomagentic.core.usage import Usage, total
from evomagentic.learning.advice import stated
from evomagentic.learning.host import Host, RequestProgress
from evomagentic.learning.hosted_runs import HOST, MIDDLEWARE, SHADOW
from evomagentic.learning.recording import HostedRun
from evomagentic.learning.service import LearningRequest
from evomagentic.learning.steps import Limits, Steps
from evomagentic.skills.read_ahead.replay import replay


class HostedRequest:
    """A request in progress. It can be rebuilt from its `progress` at each step, in any process."""

    def __init__(self, host: Host, progress: RequestProgress) -> None:
        self.host = host
        self.progress = progress
        self.settings = host.settings.model_copy(update={"namespace": progress.namespace, "subject": progress.subject})
        self.scratch = host.scratch((progress.namespace, progress.subject, progress.run_id))
        self._meter = BudgetMeter(self.settings, progress.usage, 0)

    @property
    def about(self) -> dict[str, Any]:
        """The arguments of `trace_of` that are the same at every step."""
        return {
            "run_id": self.progress.run_id,
            "time": self.progress.time,
            "subject": self.progress.subject,
            "read_only": self.settings.read_only,
        }

    def guard(self, doing: str) -> Any:
        return self.host.guard(doing, self.scratch.patience)

    def recall(self, trace: Trace) -> list[Advice]:
        """The rules and notes that apply. They are looked up once for a request."""

        def failed(text: str) -> None:
            self.progress.gap = "a rule or a note may have been missed"
            self.host.warn(text)

        if self.scratch.advice is None and not self.host.shadow:
            with self.scratch.patience:
                given = self.host.learning.advise(replace(self._asking(trace), notify=failed))
            self.scratch.advice = [advice for advice in given if advice.role in (None, ASSISTANT)]
            self.host.has_advised |= bool(self.scratch.advice)
        return self.scratch.advice or []

    def next_step(self, trace: Trace, limits: Limits) -> Action:
        """Ask the learners for the next step, and note their answer in `progress`."""
        if self.host.shadow:
            return Action()
        trace, learning, steps = self._completed(trace), self.host.learning, self.progress.steps
        request = replace(self._asking(trace), limits=limits)
        with self.scratch.patience:
            action = learning.next_step(request, trace, steps.previous)
            is_open = not (trace.calls or trace.model_calls or trace.gap) and (action.declined or action.by != BY_SKILL)
            # Nothing here could check an answer that is not trusted.
            if is_open and (answer := learning.answer(request)) and answer.trusted and not limits.no_reply(answer.text):
                action = Action(reply=answer.text, source=answer.source)
        steps.note(action)
        self.progress.usage = self._meter.usage
        return action

    def finished(self, trace: Trace, **options: Any) -> HostedRun:
        """Build the record of the finished request."""
        trace = self._completed(trace)
        options = {HOST: MIDDLEWARE, **options}
        if self.host.shadow:
            with self.guard("compare the run with the skills"):
                options[SHADOW] = None if trace.gap else self._compared(trace)
        learners = (
            [] if trace.gap or self.settings.frozen else [learner.name for learner in self.host.learning.learners]
        )
        return HostedRun(trace, self._result(trace), options, None, learners, self.scratch.advice or [])

    def record(self, run: HostedRun) -> None:
        self.host.record(self.settings, run, self.scratch.model, self.scratch.patience)

    def _completed(self, trace: Trace) -> Trace:
        instructions = dict.fromkeys([*trace.instructions, *stated(self.scratch.advice or [])])
        known = {"instructions": tuple(instructions), "gap": trace.gap or self.progress.gap}
        return self.progress.steps.added_to(trace).model_copy(update=known)

    @property
    def _recalled(self) -> list[str]:
        return list(dict.fromkeys(source for advice in self.scratch.advice or () for source in advice.sources))

    @cached_property
    def _workshop(self) -> Workshop:
        return self.host.workshop(self.scratch.model, self._meter)

    def _asking(self, trace: Trace) -> LearningRequest:
        return LearningRequest.of(
            trace,
            self.settings,
            workshop=lambda name: self._workshop,
            recalled=self._recalled,
            agents=lambda: {ASSISTANT: "the app's own agent"},
            notify=self.host.warn,
        )

    def _compared(self, trace: Trace) -> dict[str, Any] | None:
        """Replay a request against the skills, for shadow mode.

        Return the `skill` that would have served it, and whether that `matched` the agent (None if this cannot be
        told).
        """
        frozen, steps = self.settings.model_copy(update={"frozen": True}), Steps()

        def next_step(so_far: Trace) -> Action | None:
            action = self.host.learning.next_step(LearningRequest.of(so_far, frozen), so_far, steps.previous)
            steps.note(action := action if action.by == BY_SKILL else Action())
            sources.extend([] if action.declined else [action.source])
            return action.model_copy(update={"calls": action.next_calls})

        sources: list[str] = []
        (played,) = replay([trace], next_step)
        if sources and played.wrong:
            return {"skill": sources[0], "matched": False}
        if sources and played.wasted:
            return {"skill": sources[0], "matched": None}
        return {"skill": steps.skill, "matched": bool(steps.used(played.trace, Used()).skill)} if steps.skill else None

    def _result(self, trace: Trace) -> Result:
        used = self.progress.steps.used(trace, Used(memories=self._recalled))
        by_role = dict(self._meter.usage)
        for call in trace.model_calls:
            role = "cheap" if call.cheap else ASSISTANT
            by_role[role] = by_role.get(role, Usage()) + call.usage
        who = {None: "The agent", "decision": "A trained decision", "cheap": "The cheap model"}[used.policy]
        return Result(
            run_id=trace.run_id,
            status="done",
            answer=trace.reply,
            reason=redact(f"The skill {used.skill} served it.") if used.skill else f"{who} answered.",
            verified_by="skill" if used.skill else None,
            rounds=1,
            usage=total(by_role.values()),
            usage_by_role=by_role,
            used=used,
        )

"""Runs that another agent made, under `LearningMiddleware` or in a file of traces: who learns from them, and how."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from sqlalchemy import Connection, bindparam, delete, insert

from evomagentic.backends.models.caller import BudgetMeter, ModelCaller
from evomagentic.backends.models.pool import ModelPool
from evomagentic.backends.sandbox.protocol import Sandbox
from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.journal import ADVICE
from evomagentic.backends.storage.log import Log
from evomagentic.backends.storage.runs import StoredRun
from evomagentic.backends.storage.tables import journal, runs
from evomagentic.core.clipping import clip, one_line
from evomagentic.core.episode import Episode, Outcome
from evomagentic.core.learner import Advice, Learner, Workshop
from evomagentic.core.ledgers import ASSISTANT, OUTRIGHT, WHOLE_TASK, Transcript, Turn
from evomagentic.core.redaction import redact, redacted
from evomagentic.core.result import FINAL, Result
from evomagentic.core.settings import Settings
from evomagentic.core.task import Task
from evomagentic.core.trace import Trace
from evomagentic.learning.learners import learning_of
from evomagentic.learning.service import LearningService
from evomagentic.learning.workshop import ModelWorkshop, SandboxWorkshop
from evomagentic.memory.task_types import TaskTypes
from evomagentic.policy.learner import Policy
from evomagentic.policy.rewards import Rewards
from evomagentic.skills.learner import Skills

HOST, MIDDLEWARE, IMPORT = "host", "middleware", "import"
"""The key in a run's options that says where it came from, and its values. The graph's own runs have none."""
SHADOW = "shadow"
"""The key there of what a skill would have done with the request, under `LearningMiddleware(shadow=True)`."""

_LONGEST_TASK, _LONGEST_ANSWER = 50_000, 8000
_INSERT, _ADVISED = insert(runs), insert(journal)
_UNJOURNAL = delete(journal).where(journal.c.run_id == bindparam("run"))
_REPLACED = delete(runs).where(
    *(runs.c[name].is_not_distinct_from(bindparam(name)) for name in ("namespace", "subject")),
    runs.c.id == bindparam("id"),
)


def hosted_learning(home: Home, settings: Settings, own: Sequence[Learner] = ()) -> LearningService:
    """The learners that are of use to an agent with no team. No request waits for their embedding model."""
    learn = ",".join(name for name in settings.learning if name != "graph") or "none"
    service = learning_of(home, settings.model_copy(update={"learn": learn}), own, waits=False)
    return LearningService(home, [one for one in service.learners if not isinstance(one, TaskTypes | Policy | Rewards)])


def for_study(service: LearningService) -> LearningService:
    """Without the reviews of failures and of programs, which are of use only for the team's own runs."""
    return replace(service, learners=[one for one in service.learners if not isinstance(one, Skills)])


def workshop_of(
    sandbox: Callable[[], Sandbox], models: ModelPool | None, meter: BudgetMeter, say: Callable[[str], None]
) -> Workshop:
    """There is no team to practise on a task."""
    if models is None:
        return SandboxWorkshop(sandbox, meter, say)
    unsolved = Result(run_id="", status="incomplete", answer="", reason="There is no team.")
    caller = ModelCaller(models, meter, None, "study", lambda kind, role, text: None)
    return ModelWorkshop(sandbox, meter, say, caller, lambda settings, task: unsolved)


@dataclass(frozen=True)
class HostedRun:
    """A run of another agent, as the home keeps it."""

    trace: Trace
    result: Result
    options: dict[str, Any]
    outcome: Outcome | None = None
    learners: Sequence[str] = ()
    """Those that are to learn from it."""
    advice: Sequence[Advice] = ()

    def redacted(self) -> "HostedRun":
        result = redacted(self.result.model_copy(update={"data": None}))
        trace = redacted(self.trace).model_copy(update={"subject": self.trace.subject})
        return replace(self, trace=trace, result=result.model_copy(update={"answer": trace.reply}))

    def store(self, connection: Connection, log: Log, status: str | None = None) -> None:
        """Write its record and, if it has finished, its episode and trace. They share the caller's transaction."""
        trace, result = self.trace, self.result
        episode = Episode(
            run_id=trace.run_id,
            task=redact(clip(trace.request, _LONGEST_TASK)),
            status=result.status,
            answer=(answer := redact(clip(result.answer, _LONGEST_ANSWER))),
            transcript=self._transcript(answer),
            usage=result.usage,
            used=result.used,
            learners=tuple(self.learners),
            self_contained=False,
        )
        record = StoredRun(
            id=trace.run_id,
            namespace=log.namespace,
            subject=trace.subject,
            thread_id=None,
            started=trace.time.timestamp(),
            status=status or result.status,
            task=Task(text=episode.task),
            result=result.model_copy(update={"answer": episode.answer, "data": None}),
            options=self.options,
            transcript=episode.transcript,
        )
        connection.execute(_REPLACED, {"id": record.id, "namespace": record.namespace, "subject": record.subject})
        connection.execute(_INSERT, record.model_dump(mode="json"))
        if record.status in FINAL:
            log.append_episode(connection, trace.subject, episode, self.outcome, trace)
            if trace.calls:
                connection.execute(_UNJOURNAL, {"run": record.id})
            if self.advice:
                advice = {"advice": [one.model_dump() for one in self.advice]}
                connection.execute(_ADVISED, {"run_id": record.id, "key": ADVICE, "value": advice})

    def _transcript(self, answer: str) -> Transcript:
        work = "\n".join(
            f"> {call.name}({one_line(', '.join(f'{k}={v!r}' for k, v in call.args.items()), 200)})"
            for call in self.trace.calls
        )
        agent, work = OUTRIGHT if self.result.used.skill else ASSISTANT, redact(clip(work, _LONGEST_ANSWER))
        return Transcript(turns=[Turn(number=1, plan=0, agent=agent, instruction=WHOLE_TASK, work=work, result=answer)])

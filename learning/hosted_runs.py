"""Runs that another agent made, under `LearningMiddleware` or in a file of traces: who learns from them, and how."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from sqlalchemy import Connection, bindparam, delete, insert

from evomagentic.backends.models.caller import BudgetMeter, ModelCaller
from evomagentic.backends.models.pool import ModelPool
from evomagentic.backends.sandbox.protocol import Sandbox
from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.log import Log
from evomagentic.backends.storage.runs import StoredRun
from evomagentic.backends.storage.tables import runs
from evomagentic.core.clipping import clip, one_line
from evomagentic.core.episode import Episode, Outcome
from evomagentic.core.learner import Learner, Workshop
from evomagentic.core.ledgers import ASSISTANT, OUTRIGHT, WHOLE_TASK, Transcript, Turn
from evomagentic.core.redaction import redact
from evomagentic.core.result import FINAL, Result
from evomagentic.core.settings import Settings
from evomagentic.core.task import Task
from evomagentic.core.tool_spec import ToolSpec
from evomagentic.core.trace import Trace, TracedCall
from evomagentic.learning.learners import learning_of
from evomagentic.learning.service import LearningService
from evomagentic.learning.workshop import ModelWorkshop, SandboxWorkshop
from evomagentic.memory.learner import Memory
from evomagentic.memory.task_types import TaskTypes
from evomagentic.skills.learner import Skills

HOST, MIDDLEWARE, IMPORT = "host", "middleware", "import"
"""The key in a run's options that says where it came from, and its values. The graph's own runs have none."""
SHADOW = "shadow"
"""The key there of what a skill would have done with the request, under `LearningMiddleware(shadow=True)`."""
SKILL_CALL = "call_skill"
"""How the id of a tool call starts that a skill made under the middleware."""
EARLIER_MESSAGES = 20
"""A trace keeps so many messages of the conversation before its request."""

_LONGEST_TASK, _LONGEST_ANSWER = 50_000, 8000
_INSERT = insert(runs)
_REPLACED = delete(runs).where(
    *(runs.c[name].is_not_distinct_from(bindparam(name)) for name in ("namespace", "subject")),
    runs.c.id == bindparam("id"),
)


def hosted_learning(home: Home, settings: Settings, own: Sequence[Learner] = ()) -> LearningService:
    """The learners that are of use to an agent with no team. They need no embedding model until there are notes."""
    learn = ",".join(name for name in settings.learning if name in ("memory", "skills")) or "none"
    service = learning_of(home, settings.model_copy(update={"learn": learn}), own, waits=False)
    return LearningService(home, [learner for learner in service.learners if not isinstance(learner, TaskTypes)])


def for_study(service: LearningService) -> LearningService:
    """Without the reviews of failures and of programs, which are of use only for the team's own runs."""
    return replace(service, learners=[one for one in service.learners if not isinstance(one, Memory | Skills)])


def workshop_of(
    sandbox: Callable[[], Sandbox], models: ModelPool | None, meter: BudgetMeter, say: Callable[[str], None]
) -> Workshop:
    """There is no team to practise on a task."""
    if models is None:
        return SandboxWorkshop(sandbox, meter, say)
    unsolved = Result(run_id="", status="incomplete", answer="", reason="There is no team.")
    caller = ModelCaller(models, meter, None, "study", lambda kind, role, text: None)
    return ModelWorkshop(sandbox, meter, say, caller, lambda settings, task: unsolved)


def with_tools(trace: Trace, specs: Mapping[str, ToolSpec]) -> Trace:
    """The trace with what is known of the tools that it called."""

    def described(call: TracedCall) -> TracedCall:
        if (spec := specs.get(call.name)) is None:
            return call
        declared = tuple(spec.parameters.get("properties", ()))
        return call.model_copy(update={"read_only": spec.read_only, "declared": declared})

    called = {call.name for call in trace.calls}
    tools = tuple(spec for name, spec in specs.items() if name in called)
    return trace.model_copy(update={"calls": tuple(map(described, trace.calls)), "tools": tools})


@dataclass(frozen=True)
class HostedRun:
    """A run of another agent, as the home keeps it."""

    trace: Trace
    result: Result
    options: dict[str, Any]
    outcome: Outcome | None = None
    learners: Sequence[str] = ()
    """Those that are to learn from it."""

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

    def _transcript(self, answer: str) -> Transcript:
        work = "\n".join(
            f"> {call.name}({one_line(', '.join(f'{k}={v!r}' for k, v in call.args.items()), 200)})"
            for call in self.trace.calls
        )
        agent, work = OUTRIGHT if self.result.used.skill else ASSISTANT, redact(clip(work, _LONGEST_ANSWER))
        return Transcript(turns=[Turn(number=1, plan=0, agent=agent, instruction=WHOLE_TASK, work=work, result=answer)])

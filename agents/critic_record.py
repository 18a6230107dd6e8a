"""The critic's record against confirmed outcomes, which decides where it judges and whether its pass counts.

It holds only run ids and flags, so all subjects of a namespace share it.
"""

from dataclasses import dataclass

from sqlalchemy import Connection

from evomagentic.agents import output_schemas
from evomagentic.agents.critic import Critic
from evomagentic.agents.prompting import say, shown_call
from evomagentic.backends.storage.learner_store import LearnerStore
from evomagentic.backends.storage.traces import Traces
from evomagentic.backends.storage.type_ids import aliases
from evomagentic.core.episode import LogEvent
from evomagentic.core.learner import Learner, Store, Workshop
from evomagentic.core.ledgers import ASSISTANT
from evomagentic.core.settings import Settings
from evomagentic.runtime.invocation import once
from evomagentic.runtime.run import Run
from evomagentic.runtime.side_effects import describe_call

_KEPT = 40
"""How many of the latest verdicts are kept for each type of task."""
_ENOUGH_WRONG = 3
_ENOUGH_CAUGHT = 2
_ALL_TYPES = "all"
_WAITING = "waiting"


@dataclass(frozen=True)
class CriticTally:
    """Answers whose outcome is confirmed, and how many of them the critic passed."""

    right: int
    right_passed: int
    wrong: int
    wrong_passed: int

    @classmethod
    def of(cls, connection: Connection, namespace: str, task_type: str) -> "CriticTally":
        store = _shared_store(connection, namespace)
        names = [_ALL_TYPES] if task_type == _ALL_TYPES else aliases(connection, namespace, task_type)
        judged = [one for name in names for one in store.get(f"judged/{name}", {}).values()]
        right, wrong = ([one["passed"] for one in judged if one["good"] is good] for good in (True, False))
        return cls(len(right), sum(right), len(wrong), sum(wrong))

    @property
    def tells_them_apart(self) -> bool:
        """Whether the critic has passed a smaller share of the wrong answers than of the right ones."""
        return self.wrong_passed < self.wrong * (self.right_passed / self.right if self.right else 1)


def record_keepers(settings: Settings) -> list[Learner]:
    """Return the learner that keeps the record. It is added only under `learn="auto"`, not beside named learners."""
    return [CriticRecord()] if settings.learn == "auto" else []


def critic_judges_assistant(run: Run) -> bool:
    """Whether the critic reviews the assistant's answer: only on task types where it has caught confirmed failures."""
    tally = once(("critic", run.state["run_id"]), lambda: _tally(run, run.task_type.id))
    return tally is not None and tally.wrong - tally.wrong_passed >= _ENOUGH_CAUGHT and tally.tells_them_apart


def critic_vouches(run: Run) -> bool:
    """Whether a pass by the critic counts as verification. It does until it has passed wrong answers as often as right.

    The record of this task type decides, or that of all types while this one has too few wrong answers.
    """
    tallies = (_tally(run, name) for name in (run.task_type.id, _ALL_TYPES))
    return next((tally.tells_them_apart for tally in tallies if tally and tally.wrong >= _ENOUGH_WRONG), True)


def _tally(run: Run, task_type: str | None) -> CriticTally | None:
    learning = run.services.learning
    if task_type is None or not any(isinstance(learner, CriticRecord) for learner in learning.learners):
        return None
    with learning.guard(CriticRecord.name, "be read", run.notify), learning.home.engine.connect() as connection:
        return CriticTally.of(connection, run.settings.namespace, task_type)
    return None


def _shared_store(connection: Connection, namespace: str) -> Store:
    return LearnerStore(connection, CriticRecord.name, namespace, None)


class CriticRecord(Learner):
    """Records the critic's verdicts against outcomes, and tries it afterwards on a few of the assistant's answers."""

    name = "critic's record"

    def learn(self, event: LogEvent, store: Store) -> None:
        episode, outcome = event.episode, event.outcome
        if not (episode and episode.typing.id and episode.transcript.turns and (outcome or event.previous)):
            return
        last, run_id, task_type = episode.transcript.turns[-1], episode.run_id, episode.typing.id
        good = outcome.good if outcome and outcome.confirmed and not episode.excuses(outcome) else None
        if last.verdict and last.verdict.by == "critic":
            _record_verdict(store, task_type, run_id, good, last.verdict.passed)
        elif last.agent == ASSISTANT and last.verdict is None:
            _record_verdict(store, task_type, run_id, None, False)
            waiting = {name: one for name, one in store.get(_WAITING, {}).items() if name != run_id}
            waiting |= {} if good is None else {run_id: {"type": task_type, "good": good}}
            store.put(_WAITING, dict(list(waiting.items())[-_KEPT:]) or None)

    def study(self, store: Store, workshop: Workshop) -> None:
        """Have the critic judge a few failures of each type, and as many successes. Without failures, this is free."""
        for run_id, one in sorted(store.get(_WAITING, {}).items(), key=lambda item: item[1]["good"]):
            tally = CriticTally.of(store.connection, store.namespace, one["type"])
            wanted = tally.right < min(tally.wrong, _ENOUGH_WRONG) if one["good"] else tally.wrong < _ENOUGH_WRONG
            if not wanted or (trace := Traces(store.connection, store.namespace).get(run_id)) is None:
                continue
            calls = [shown_call(describe_call(call.name, call.args), call.result) for call in trace.calls]
            review = workshop.ask_for(Critic.name, say("hindsight", trace=trace, calls=calls), output_schemas.REVIEW)
            if review and store.get(_WAITING, {}).get(run_id) == one:
                passed = output_schemas.Review.model_validate(review).passed
                _record_verdict(store, one["type"], run_id, one["good"], passed)
            waiting = {name: kept for name, kept in store.get(_WAITING, {}).items() if name != run_id}
            store.put(_WAITING, waiting or None)


def _record_verdict(store: Store, task_type: str, run_id: str, good: bool | None, passed: bool) -> None:
    """Store a verdict with its run's outcome. `good=None`, for no confirmed outcome, removes the run's entry."""
    shared = _shared_store(store.connection, store.namespace)
    for key in (f"judged/{task_type}", f"judged/{_ALL_TYPES}"):
        judged = shared.get(key, {})
        if judged.pop(run_id, None) or good is not None:
            judged |= {} if good is None else {run_id: {"good": good, "passed": passed}}
            shared.put(key, dict(list(judged.items())[-_KEPT:]) or None)

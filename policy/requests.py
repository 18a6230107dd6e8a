"""The learner that gives a request to a trained decision or to the cheap model, where that is good enough.

It records every run. Only with `max_error` set does it take a request, load the encoder or train.
"""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from sqlalchemy import Row, bindparam, exists

from evomagentic.backends.embeddings import Embedder, Vectors, ready
from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.tables import policy_models
from evomagentic.core.closed_set import Decision
from evomagentic.core.episode import LogEvent
from evomagentic.core.errors import OutageError
from evomagentic.core.learner import Action, Learner, PlannedCall, Situation, Store, Workshop
from evomagentic.core.settings import Settings
from evomagentic.core.trace import Trace
from evomagentic.policy import cheap_model, trained_decisions
from evomagentic.policy.cheap_model import CheapState, Plan
from evomagentic.policy.examples import (
    CHEAP,
    DECISION,
    MAIN,
    MODELS,
    Examples,
    column,
    copy_key,
    draw_of,
    record,
    text_of,
)
from evomagentic.policy.head import Head, fewest_trials
from evomagentic.policy.jobs import Prompt, agent_of
from evomagentic.policy.trained_decisions import FEWEST_RUNS, JobState

_WAIT_SECONDS = 0.1
_LOADING = "The embedding model has not loaded yet."
_WENT_BADLY = exists().where(
    column.namespace == bindparam("namespace"), column.digest == bindparam("digest"), column.good.is_(False)
)
_FOR_A_REQUEST = MODELS.add_columns(_WENT_BADLY.label("went_badly")).where(policy_models.c.agent == bindparam("agent"))


class RequestPolicy(Learner):
    """With `waits`, a request waits for the embedding model to load. Otherwise the main model takes it meanwhile."""

    name = "request_policy"

    def __init__(self, home: Home, embedder: Embedder, settings: Settings, waits: bool = True) -> None:
        self._home = home
        self._embedder = embedder
        self._settings = settings
        self._waits = waits
        self._reported = False

    def learn(self, event: LogEvent, store: Store) -> None:
        record(event, store.connection)

    def act(self, situation: Situation) -> Action | None:
        trace, task, max_error = situation.trace, situation.task, self._settings.max_error
        if max_error is None or trace is None or not (self._settings.cheap_model or not trace.calls):
            return None
        text, agent, store = text_of(trace), agent_of(trace), situation.store
        about = {"namespace": store.namespace, "agent": agent, "digest": copy_key(text)}
        models = store.connection.execute(_FOR_A_REQUEST, about).all()
        jobs = [row for row in models if row.name != agent]
        prompt = Prompt(trace) if jobs and not (task.files or task.workspace) else None
        job = next((row for row in jobs if prompt and prompt.fits(row.name)), None)
        obstacle = JobState.model_validate(job.state).obstacle(max_error) if job else self._why_no_job(jobs, trace)
        if task.files or task.workspace:
            obstacle = "No trained decision takes a request that comes with files."
        if job and not obstacle:  # Its errors use up the budget, so the cheap model gets none of this job.
            return None if trace.calls or trace.model_calls else self._trained_decision(situation, trace, text, job)
        if not self._settings.cheap_model:
            return Action(reason=obstacle)
        return self._choose_model(situation, trace, text, next((row for row in models if row.name == agent), None))

    def _why_no_job(self, jobs: Sequence[Row[Any]], trace: Trace) -> str:
        runs = 2 * fewest_trials(self._settings.max_error or 1)
        if not any(row.id for row in jobs):
            return f"A trained decision needs about {runs:,} runs whose answers come from a closed set."
        changed = "instructions, tools or earlier messages" if trace.history else "instructions or tools"
        return f"The {changed} are not those that a decision was certified under. That takes about {runs:,} runs."

    def _trained_decision(self, situation: Situation, trace: Trace, text: str, job: Row[Any]) -> Action:
        state, examples = JobState.model_validate(job.state), self.examples(situation.store.namespace)
        budget, head = state.budget(self._settings.max_error), examples.weights(job.name, job.id, Head.loaded)
        if not budget or not head or state.encoder != self._embedder.name:
            return Action(reason="The decision is being trained again.")
        if state.operator_only and trace.subject is not None:
            return Action(reason="The decision was learned from the operator's own runs alone.")
        if job.went_badly:
            return Action(reason="The same request has had a bad outcome before.")
        if draw_of(text, trace) < state.checked_share(budget):
            failed = "A spot check failed, so the model takes every request until further checks pass."
            return Action(reason=failed if state.checking else "It is a spot check of the trained decision.")
        if (vector := self._vector(situation, head.template.filling(text))) is None:
            return Action(reason=_LOADING)
        (answer,), (lead,) = head.decide([text], vector[None])
        if lead < 0:
            return Action(reason="The request is unlike any that the decision was trained on.")
        if answer is None or lead < (budget.threshold or 0):
            return Action(reason="The trained decision is not sure enough of the answer.")
        decision = Decision(*json.loads(answer))
        calls = (PlannedCall(name=decision.tool, args=json.loads(decision.text)),) if decision.tool else ()
        reason = f"On {budget.of:,} later runs it took {budget.taken:,}, and differed from the agent in {budget.wrong}."
        return Action(calls=calls, reply=None if calls else decision.text, by="policy", source=DECISION, reason=reason)

    def _choose_model(self, situation: Situation, trace: Trace, text: str, row: Row[Any] | None) -> Action | None:
        if not all(call.cheap for call in trace.model_calls):
            return None  # The main model keeps a request once it has taken a step of it.
        made = [(call.name, json.dumps(call.args, sort_keys=True, default=str)) for call in trace.calls]
        if trace.model_calls and any(call.status != "ok" for call in trace.calls):
            return Action(reason="One of the cheap model's tool calls failed, so the main model took over.")
        if trace.model_calls and len(set(made)) < len(made):
            return Action(reason="The cheap model repeated a tool call, so the main model took over.")
        if trace.model_calls:
            return Action(model="cheap", source=CHEAP, reason="The cheap model began the request, so it continues.")
        state = CheapState.model_validate(row.state if row else {})
        if obstacle := state.obstacle():
            return Action(reason=obstacle)
        plan = row and self.examples(situation.store.namespace).weights(row.name, row.id, Plan.model_validate_json)
        given = self._settings.cheap_model, self._embedder.name, self._settings.max_error
        if not plan or (state.model, state.encoder, state.max_error) != given:
            return Action(reason="The cheap model's share is being worked out again.")
        if (vector := self._vector(situation, plan.template.filling(text))) is None:
            return Action(reason=_LOADING)
        chance = plan.chance(text, vector, len(trace.history))
        reason = f"The cheap model gets {chance:.0%} of requests like this one, chosen at random."
        if 1 - draw_of(text, trace) <= chance:
            return Action(model="cheap", source=CHEAP, reason=reason)
        return Action(reason=reason)

    def _vector(self, situation: Situation, text: str) -> Vectors | None:
        loaded = ready(self._embedder, None if self._waits or situation.frozen else _WAIT_SECONDS)
        return self._embedder.embed([text])[0] if loaded else None

    def examples(self, namespace: str, say: Callable[[str], None] | None = None) -> Examples:
        return Examples(self._home, namespace, self._embedder, say)

    def study(self, store: Store, workshop: Workshop) -> None:
        if self._settings.max_error is None:
            return
        try:
            self._embedder.embed([""])  # Without the encoder, new runs wait for a later study.
        except OutageError:
            if self._reported:
                return
            self._reported = True
            raise
        self.train(self.examples(store.namespace))

    def train(self, examples: Examples, also: Sequence[tuple[str, str]] = ()) -> None:
        """Do any training that is due for jobs with new runs, and for the (job, agent) pairs in `also`."""
        max_error, cheap = self._settings.max_error, self._settings.cheap_model
        with self._home.if_free(f"{self.name}/{examples.namespace}") as free:
            new = examples.take_new() if free else ()
            if not (new or (also and free)):
                return
            models, jobs = {row.name: row for row in examples.models()}, {job: list[int]() for job in also}
            for row in new:
                answered = jobs.setdefault((row.job, row.agent), [])
                if row.taken_by == MAIN or row.good is not None:
                    answered.append(row.event)
            for (job, agent), events in jobs.items():
                if job in models or len(examples.values(["event"], FEWEST_RUNS, column.job == job)) == FEWEST_RUNS:
                    trained_decisions.study(examples, job, agent, events, max_error)
            if cheap and max_error:
                heads = (row for row in models.values() if row.name != row.agent)
                busy = [row.name for row in heads if not JobState.model_validate(row.state).obstacle(max_error)]
                outcomes = Counter(row.agent for row in new if row.good is not None)
                for agent in {row.agent for row in new}:
                    cheap_model.study(examples, agent, outcomes[agent], cheap, max_error, busy)

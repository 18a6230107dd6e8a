"""Train, certify and monitor the head of one job whose answers come from a closed set. Start with `study`.

A head is trained on the earlier runs and certified on the later ones. Both are repeated whenever the runs have grown by
a quarter. While a head serves, a share of requests still goes to the model, as spot checks.

A head holds vectors of customers' requests, so forgetting a run discards it. Training takes about 300 MB.
"""

import json
import math
from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np
from pydantic import BaseModel

from evomagentic.core.closed_set import Decision, closed_set
from evomagentic.policy.examples import DECISION, DESCRIBED, MAIN, Example, Examples, Model, Template, column
from evomagentic.policy.head import Budget, Head, certified, fewest_trials

FORECASTS = (0.01, 0.02, 0.05)
FEWEST_RUNS = 50
"""A job with fewer runs than this is not studied."""
SPOT_CHECKS = 0.03

_EARLY_SPOT_CHECKS = 0.3
"""The share of spot checks while more of them would let the head be certified for many more requests."""
_MOST_READ, _MOST_TRAINED_ON, _MOST_HELD_OUT, _MOST_ANSWERS = 15_000, 7500, 2500, 500
_MOST_CHECKS, _ALARM = 1000, math.log(1000)
_LABELLED = (column.taken_by == MAIN) | column.good.is_not(None)


class JobState(BaseModel):
    runs: int = 0
    """The distinct requests with a known answer, at the last training."""
    answers: int = 0
    """The size of the closed set of answers, or 0 if there is none."""
    encoder: str = ""
    """The embedding model that the job's head was trained with. Empty if there is no head."""
    operator_only: bool = False
    """Whether all the runs were the operator's, in which case the answers may be private."""
    max_error: float | None = None
    """The `max_error` of the last study."""
    budgets: list[Budget] = []
    trained_at: int = 0
    """The number of the last event that the training knew of."""
    due_in: int = 0
    """How many more runs must arrive before the next training."""
    since: int | None = None
    """The log event at which the agent's answers changed. Earlier runs are not used to certify a head."""
    checking: bool = False
    """Whether a spot check has failed. Every request then goes to the model until further checks pass."""

    def budget(self, max_error: float | None) -> Budget | None:
        return next((budget for budget in self.budgets if budget.max_error == max_error), None)

    def checked_share(self, budget: Budget) -> float:
        """The share of requests that go to the model whatever they ask."""
        scant = budget.of * budget.max_error < 10 and budget.possible - budget.taken > 0.15 * budget.of
        return 1 if self.checking else _EARLY_SPOT_CHECKS if scant else SPOT_CHECKS

    def obstacle(self, max_error: float) -> str:
        """Why the job's head serves nothing, or an empty text if it does serve."""
        budget = self.budget(max_error)
        if budget and budget.threshold is not None:
            return ""
        if not self.answers:
            return f"The answers to {self.runs:,} different requests do not come from a closed set."
        more = f"about {max(self.due_in, budget.needs if budget else 0, 1):,} more runs with different requests"
        if self.since is not None and (not budget or budget.needs):
            return f"It stopped, since the answers changed. It needs {more} to be certified again."
        if budget and not budget.needs:
            return f"Its error cannot yet be held within {percent(max_error)}. It is trained again after {more}."
        return f"It needs {more} to show that its error is within {percent(max_error)}."


def percent(share: float) -> str:
    return f"{100 * share:.3g}%"


def study(examples: Examples, job: str, agent: str, new: Sequence[int], max_error: float | None) -> None:
    """Judge a job's new runs against its head, and train the head if that is due.

    Args:
        new: The events of the runs that were answered by the model, or given an outcome, since the last study.
        max_error: None keeps the budget of the last study.
    """
    model = Model(examples, job, agent, JobState)
    state = model.state
    state.max_error = max_error = max_error or state.max_error
    state.due_in -= len(new)
    usable = model.weights_id and state.encoder == examples.embedder.name
    budget = state.budget(max_error)
    serves = usable and budget and budget.threshold is not None
    if new and serves and budget and (head := examples.weights(job, model.weights_id, Head.loaded)):
        _watch(examples, job, state, head, budget, new)
    lost = state.budgets and ((state.encoder and not usable) or (max_error and not budget))
    # Training would wipe the record of a failed check, so it waits a while for that to be settled.
    due = state.due_in <= -_MOST_CHECKS * state.checking
    model.save(_train(examples, job, state) if lost or due else None)


def _watch(examples: Examples, job: str, state: JobState, head: Head, budget: Budget, new: Sequence[int]) -> None:
    """Look for drift in the new runs, and pause or stop the head if there is any.

    The evidence is the model's answers to requests that the head would have taken, and served runs' bad outcomes.
    """
    later = (column.job == job, column.event > state.trained_at)
    rows = examples.latest(
        _MOST_CHECKS, *later, column.event >= min(new), column.taken_by == MAIN, column.vector.is_(None)
    )
    guesses: list[str | None] = []
    if rows:
        serving = any(row.taken_by == DECISION for row in examples.values(["taken_by"], 200, column.job == job))
        share = state.checked_share(budget) if serving else 1
        answers, leads = head.decide([row.request for row in rows], examples.vectors(rows, head.template))
        guesses = [
            answer if lead >= (budget.threshold or 0) else None for answer, lead in zip(answers, leads, strict=True)
        ]
        changes = zip(rows, guesses, strict=True)
        examples.change([{"run": row.run_id, "guess": guess, "fair": row.draw < share} for row, guess in changes])
    if not (any(guesses) or examples.values(["event"], 1, *later, column.event >= min(new), column.good.is_(False))):
        return
    checks = examples.values(["event", "digest", "guess", "answer"], _MOST_CHECKS, *later, column.guess.is_not(None))
    misses = sorted({row.digest: (row.event, row.guess != row.answer) for row in checks}.values())
    state.checking, changed_at = _drift(misses, budget.max_error)
    if changed_at is None:
        served = examples.values(["event", "good"], _MOST_CHECKS, *later, column.taken_by == DECISION)
        _, changed_at = _drift([(row.event, row.good is False) for row in served], budget.max_error)
    if changed_at is not None:
        state.since, state.checking, state.budgets = changed_at, False, []
        state.due_in = 2 * fewest_trials(budget.max_error)


def _drift(misses: Sequence[tuple[int, bool]], max_error: float) -> tuple[bool, int | None]:
    """Whether the latest checks are suspicious; and the event at which the error left its budget, if it has.

    Page's cumulative sum finds a jump to five times the budget, and a binomial test finds a smaller, lasting excess.
    """
    from scipy.special import bdtrc

    broken, evidence, start = min(5 * max_error, (1 + max_error) / 2), 0.0, 0
    for event, missed in misses:
        start = start if evidence else event
        evidence = max(evidence + math.log(broken / max_error if missed else (1 - broken) / (1 - max_error)), 0)
        if evidence > _ALARM:
            return True, start
    if (wrong := sum(missed for _, missed in misses)) and bdtrc(wrong - 1, len(misses), max_error) < 0.001:
        return True, misses[0][0]
    return evidence > 0, None


def _train(examples: Examples, job: str, state: JobState) -> bytes | None:
    """Bring the state up to date, and return the new head if there is one."""
    max_error, rows = state.max_error or FORECASTS[1], examples.latest(_MOST_READ, column.job == job, _LABELLED)
    own = [row for row in rows if state.since is None or row.event >= state.since]
    earlier = rows[: len(rows) - len(own)] or _predecessor(examples, job, own)
    earlier, own = _resolved(earlier, earlier + own), _resolved(own, earlier + own)
    found = closed_set((row.answer, row.subject, row.digest) for row in earlier + own).answers
    counts, distinct = Counter(row.answer for row in own if row.answer in found), _distinct(own)
    closed = len(counts) > 1 and 2 * counts.total() >= len(own)
    wanted = sorted({*FORECASTS, max_error, *(budget.max_error for budget in state.budgets)})
    held_out, head = _held_out(distinct, max_error), None
    leads, wrong = np.zeros(len(held_out), np.float32), np.zeros(len(held_out), bool)
    if closed and len(held_out) >= fewest_trials(wanted[-1]):
        template, given = Template.of(own), [row.answer for row in held_out]
        texts, vectors = [row.request for row in held_out], examples.vectors(held_out, template)
        head = _fitted(examples, template, found, earlier, distinct, held_out).limited_to(texts, vectors, given)
        ours, leads = head.decide(texts, vectors)
        wrong = np.array([one != other for one, other in zip(ours, given, strict=True)])
    state.budgets = [certified(leads, wrong, one) for one in wanted if closed]
    state.runs, state.answers = len(distinct), len(head.answers) if head else len(counts) * closed
    state.encoder, state.checking = examples.embedder.name if head else "", False
    state.operator_only = all(row.subject is None for row in earlier + own)
    state.trained_at, state.due_in = own[-1].event if own else 0, max(FEWEST_RUNS, min(len(own) // 4, _MOST_HELD_OUT))
    if (budget := state.budget(max_error)) and budget.needs:
        state.due_in = min(state.due_in, max(budget.needs, len(own) // 10))
    return head.saved() if head else None


def _held_out(rows: Sequence[Example], max_error: float) -> list[Example]:
    """The latest unbiased runs, to certify on: a quarter of all, or up to half if a dozen errors need that many."""
    fair = [row for row in rows if row.fair and row.taken_by == MAIN]
    size = min(max(min(len(rows) / 4, _MOST_HELD_OUT), 12 / max_error), len(rows) / 2, len(fair) * 2 / 3)
    return fair[len(fair) - int(size) :]


def _fitted(
    examples: Examples,
    template: Template,
    closed: Collection[str],
    earlier: Sequence[Example],
    own: Sequence[Example],
    held_out: Sequence[Example],
) -> Head:
    known, apart = {row.digest for row in own}, {row.digest for row in held_out}
    rows = [row for row in own if row.digest not in apart]
    earlier = _still_true(examples, [row for row in _distinct(earlier) if row.digest not in known], rows, template)
    rows = [*earlier, *rows][-_MOST_TRAINED_ON:]
    given = [row.answer for row in rows]
    answers = [answer for answer, _ in Counter(given).most_common() if answer and answer in closed]
    return Head.fitted(answers[:_MOST_ANSWERS], template, examples.vectors(rows, template), given)


def _distinct(rows: Sequence[Example]) -> list[Example]:
    """Copies of a request count once, in the place of the first, with the confirmed answer or else the latest."""
    kept: dict[str, Example] = {}
    for row in rows:
        first = kept.setdefault(row.digest, row)
        if row.good is not None or first.good is None:
            kept[row.digest] = first._replace(answer=row.answer, good=row.good)
    return list(kept.values())


def _resolved(rows: Sequence[Example], among: Sequence[Example]) -> list[Example]:
    """Map a confirmed answer in plain text, such as `billing`, to the one tool call or JSON output with that value."""
    decisions = {answer: Decision(*json.loads(answer)) for answer in {row.answer for row in among} if answer}
    meant: dict[str | None, str | None] = {}
    for answer, described in decisions.items():
        if described.tool == DESCRIBED:
            value = json.dumps(described.text, ensure_ascii=False)
            fitting = [key for key, one in decisions.items() if value in one.text or described.text == one.tool]
            meant[answer] = fitting[0] if len(fitting) == 1 else None
    return [row._replace(answer=meant[row.answer]) if row.answer in meant else row for row in rows]


def _predecessor(examples: Examples, job: str, own: Sequence[Example]) -> list[Example]:
    """The runs of an earlier job with mostly the same answers, as when an agent's instructions were edited."""
    others = [row for row in examples.models() if row.name != job and row.state.get("runs", 0) > len(own) and row.id]
    for other in sorted(others, key=lambda row: -row.state["trained_at"])[:5]:
        head = examples.weights(other.name, other.id, Head.loaded)
        if head and 2 * sum(row.answer in head.answers for row in own) >= len(own):
            return examples.latest(_MOST_TRAINED_ON, column.job == other.name, _LABELLED)
    return []


def _still_true(
    examples: Examples, earlier: list[Example], later: Sequence[Example], template: Template
) -> list[Example]:
    """The runs from before a change that can still be trained on: those that no similar later runs contradict."""
    if not (earlier := earlier[-_MOST_TRAINED_ON:]) or len(later) >= _MOST_TRAINED_ON:
        return []
    nearest = (examples.vectors(later, template) @ examples.vectors(earlier, template).T).argmax(axis=1)
    votes = Counter((earlier[n].answer, earlier[n].answer == row.answer) for n, row in zip(nearest, later, strict=True))
    if 3 * sum(count for (_, agrees), count in votes.items() if agrees) < len(later):
        return []
    return [row for row in earlier if votes[row.answer, False] < max(2, votes[row.answer, True] + 1)]

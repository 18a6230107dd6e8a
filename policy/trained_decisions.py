"""Train, certify and watch the head of one job whose answers come from a closed set.

`study` does whatever is due. A head is trained on the earlier runs and certified on the later ones, and both are done
again each time that the runs have grown by a quarter. While it serves, a share of requests still goes to the model.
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
"""A job with fewer is not looked at."""
SPOT_CHECKS = 0.03

_GATHERING = 0.3
"""The share that is checked while a larger fair sample would let the head take many more requests."""
_READ, _TRAINED_ON, _HELD_OUT, _MOST_ANSWERS = 15_000, 7500, 2500, 500
_WATCHED, _ALARM = 1000, math.log(1000)
_LABELLED = (column.taken_by == MAIN) | column.good.is_not(None)


class JobState(BaseModel):
    runs: int = 0
    """The distinct requests with a known answer, at the last training."""
    answers: int = 0
    """The size of their closed set. 0 if they have none."""
    encoder: str = ""
    """That of its head. Empty if it has none."""
    operator_only: bool = False
    """All its runs were the operator's, so its answers may be private."""
    max_error: float | None = None
    """The budget that it was last studied under."""
    budgets: list[Budget] = []
    trained_at: int = 0
    """The number of the last event that the training knew of."""
    due_in: int = 0
    """How many more runs it waits for, before it is trained again."""
    since: int | None = None
    """Runs before this event certify nothing, since the agent's answers changed there."""
    checking: bool = False
    """A spot check has failed, and every request goes to the model until that is shown to be chance."""

    def budget(self, max_error: float | None) -> Budget | None:
        return next((budget for budget in self.budgets if budget.max_error == max_error), None)

    def checked_share(self, budget: Budget) -> float:
        """The share of requests that go to the model whatever they ask."""
        scant = budget.of * budget.max_error < 10 and budget.possible - budget.taken > 0.15 * budget.of
        return 1 if self.checking else _GATHERING if scant else SPOT_CHECKS

    def obstacle(self, max_error: float) -> str:
        """Why it serves nothing, or an empty text if it does serve."""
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
    due = state.due_in <= -_WATCHED * state.checking
    model.save(_train(examples, job, state) if lost or due else None)


def _watch(examples: Examples, job: str, state: JobState, head: Head, budget: Budget, new: Sequence[int]) -> None:
    """Any run of the model's that the head would have taken is a check of it. So is a served run's bad outcome."""
    later = (column.job == job, column.event > state.trained_at)
    rows = examples.latest(_WATCHED, *later, column.event >= min(new), column.taken_by == MAIN, column.vector.is_(None))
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
    checks = examples.values(["event", "digest", "guess", "answer"], _WATCHED, *later, column.guess.is_not(None))
    misses = sorted({row.digest: (row.event, row.guess != row.answer) for row in checks}.values())
    state.checking, changed_at = _drift(misses, budget.max_error)
    if changed_at is None:
        served = examples.values(["event", "good"], _WATCHED, *later, column.taken_by == DECISION)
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
    max_error, rows = state.max_error or FORECASTS[1], examples.latest(_READ, column.job == job, _LABELLED)
    own = [row for row in rows if state.since is None or row.event >= state.since]
    earlier = rows[: len(rows) - len(own)] or _predecessor(examples, job, own)
    earlier, own = _described(earlier, earlier + own), _described(own, earlier + own)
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
    state.trained_at, state.due_in = own[-1].event if own else 0, max(FEWEST_RUNS, min(len(own) // 4, _HELD_OUT))
    if (budget := state.budget(max_error)) and budget.needs:
        state.due_in = min(state.due_in, max(budget.needs, len(own) // 10))
    return head.saved() if head else None


def _held_out(rows: Sequence[Example], max_error: float) -> list[Example]:
    """The latest of the fair sample: a quarter of the runs, or up to half if that is needed to allow a dozen errors."""
    fair = [row for row in rows if row.fair and row.taken_by == MAIN]
    size = min(max(min(len(rows) / 4, _HELD_OUT), 12 / max_error), len(rows) / 2, len(fair) * 2 / 3)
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
    rows = [*earlier, *rows][-_TRAINED_ON:]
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


def _described(rows: Sequence[Example], among: Sequence[Example]) -> list[Example]:
    """A confirmed answer such as `billing` means the one call or JSON output of the agent's that has it as a value."""
    decisions = {answer: Decision(*json.loads(answer)) for answer in {row.answer for row in among} if answer}
    meant: dict[str | None, str | None] = {}
    for answer, described in decisions.items():
        if described.tool == DESCRIBED:
            value = json.dumps(described.text, ensure_ascii=False)
            fitting = [key for key, one in decisions.items() if value in one.text or described.text == one.tool]
            meant[answer] = fitting[0] if len(fitting) == 1 else None
    return [row._replace(answer=meant[row.answer]) if row.answer in meant else row for row in rows]


def _predecessor(examples: Examples, job: str, own: Sequence[Example]) -> list[Example]:
    """The runs of the job that this one follows, such as the same agent's before its instructions changed."""
    others = [row for row in examples.models() if row.name != job and row.state.get("runs", 0) > len(own) and row.id]
    for other in sorted(others, key=lambda row: -row.state["trained_at"])[:5]:
        head = examples.weights(other.name, other.id, Head.loaded)
        if head and 2 * sum(row.answer in head.answers for row in own) >= len(own):
            return examples.latest(_TRAINED_ON, column.job == other.name, _LABELLED)
    return []


def _still_true(
    examples: Examples, earlier: list[Example], later: Sequence[Example], template: Template
) -> list[Example]:
    """Runs from before a change are trained on, except where like requests have since been answered otherwise."""
    if not (earlier := earlier[-_TRAINED_ON:]) or len(later) >= _TRAINED_ON:
        return []
    nearest = (examples.vectors(later, template) @ examples.vectors(earlier, template).T).argmax(axis=1)
    votes = Counter((earlier[n].answer, earlier[n].answer == row.answer) for n, row in zip(nearest, later, strict=True))
    if 3 * sum(count for (_, agrees), count in votes.items() if agrees) < len(later):
        return []
    return [row for row in earlier if votes[row.answer, False] < max(2, votes[row.answer, True] + 1)]

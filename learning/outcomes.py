"""Record whether a finished run was good, from feedback or from an answer key."""

from contextlib import suppress
from typing import Literal

from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.log import Log
from evomagentic.backends.storage.runs import StoredRun
from evomagentic.core.clipping import storable
from evomagentic.core.episode import Episode, Outcome
from evomagentic.core.errors import InputError, NoSuchRunError
from evomagentic.core.grading import matches
from evomagentic.core.result import FINAL
from evomagentic.core.settings import Settings
from evomagentic.learning.recording import store_queued

LONGEST_NOTE = 2000

homes_in_use: dict[str, Settings] = {}
"""The settings of each home that this process has used, the latest last, for calls that give no `settings`."""


def use_home(home: Home, settings: Settings) -> None:
    """Make a home the latest in `homes_in_use`, even if it was used before."""
    homes_in_use.pop(home.database.name, None)
    homes_in_use[home.database.name] = settings


def feedback(
    run_id: str,
    good: bool,
    *,
    answer: str | None = None,
    note: str = "",
    source: Literal["feedback", "rating"] = "feedback",
    settings: Settings | None = None,
) -> None:
    """Say whether a finished run was good. The learners take it in at once, and undo any verdict that it overturns.

    Args:
        run_id: `result.run_id`.
        good: Whether its answer was right.
        answer: The right answer. Later requests like it are shown it: see the reference on learning for whose.
        note: What should be done from now on. Only the run's own subject is shown it, until you pass the run's id to
            `approve_rule`, or approve the rule that `review_rules` proposes from it.
        source: `feedback` is the operator's word, and is trusted. `rating` is an end user's, and is not.
        settings: Name the home. By default, the run is looked for in the homes that this process has used, and then
            in that of the environment.

    Raises:
        InputError: There is no such run, it has not finished, or the note is over 2,000 characters.
        StorageError: The database cannot be used just now.

    Example:
        >>> feedback(result.run_id, good=False, note="Never refund an order that is over 30 days old.")
    """
    # Imported here, since the `feedback` command only logs an outcome, and the import would treble its time.
    from evomagentic.learning.learners import catch_up

    if not isinstance(good, bool) or source not in ("feedback", "rating"):
        raise InputError("`good` is True or False, and `source` is 'feedback' or 'rating'.")
    answer = "" if answer is None else storable(str(answer)).strip()
    outcome = Outcome(good=good, source=source, answer=answer or None, note=stated(note or "", "note"))
    home, place, run = find_run(run_id, settings)
    conclude(home, run, outcome)
    catch_up(home, place, run.namespace)


def find_run(run_id: str, settings: Settings | None = None) -> tuple[Home, Settings, StoredRun]:
    """Find a run in the home that `settings` name, or else in those of `homes_in_use` and of the environment."""
    places = [settings] if settings else [*reversed(homes_in_use.values()), Settings()]
    for place in places:
        store_queued(home := Home.of(place))
        with suppress(NoSuchRunError):
            if home.database.exists:
                return home, place, home.runs.find(run_id)
    first = Home.of(places[0]).database.name
    raise NoSuchRunError(f"There is no run {run_id!r} in {first}. Give `settings` with the home that it ran in.")


def stated(text: str, what: str) -> str:
    """Clean up a note or a fact, and refuse a long one: it is recalled whole, so it has to fit in a prompt."""
    if len(text := storable(text).strip()) > LONGEST_NOTE:
        raise InputError(f"The {what} has {len(text):,} characters, and the limit is {LONGEST_NOTE:,}. Split it up.")
    return text


def apply_key(home: Home, run_id: str, expected: str, answer: str | None = None) -> bool:
    """Grade a run against an answer key, and log the outcome. A run that failed its check is never good.

    Pass `answer` if you have the original, since the stored one may have been redacted.
    """
    run = home.runs.find(run_id)
    verdict = run.transcript.turns[-1].verdict if run.transcript.turns else None
    failed_check = bool(verdict and verdict.by == "check" and not verdict.passed)
    good = not failed_check and matches(answer or run.result.answer, expected)
    conclude(home, run, Outcome(good=good, source="expected", answer=storable(expected)))
    return good


def conclude(home: Home, run: StoredRun, outcome: Outcome) -> None:
    """Log an outcome, and update `correct` in the run's record and in those of its subagents' runs."""
    if run.status not in FINAL:
        raise InputError(f"Run {run.id} has not finished ({run.status}), so it has no outcome. Resume it first.")
    log = Log(home.engine, run.namespace)
    if log.standing(run.id) is None:
        # The log could not be written when the run ended, or the home had none yet.
        about = {"run_id": run.id, "task": run.task.text, "transcript": run.transcript.without_recollections()}
        result = run.result.model_dump(include={"status", "answer", "usage", "used"})
        log.add_episode(run.subject, Episode.model_validate({**about, **result, "self_contained": False}), None)
    if not (event := log.standing(run.id)) or event.outcome != outcome:  # A retry may have logged it.
        log.add_outcome(run.subject, run.id, outcome)
    if (event := log.standing(run.id)) and (standing := event.outcome) and standing.confirmed:
        home.runs.amend(run.id, lambda result: {"correct": standing.good})
    for inner in home.runs.within(run):  # The verdict holds for its subagents' runs, but not the answer or the note.
        if inner.status in FINAL:
            conclude(home, inner, Outcome(good=outcome.good, source=outcome.source))

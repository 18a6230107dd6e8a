"""Put recorded turns into a home as runs, and let its learners learn from them."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from evomagentic.backends.models.pool import ModelPool
from evomagentic.backends.storage.log import Log
from evomagentic.core.budget import BudgetMeter
from evomagentic.core.episode import Outcome
from evomagentic.core.result import Result
from evomagentic.core.settings import Settings
from evomagentic.core.usage import Usage
from evomagentic.learning.hosted_runs import HOST, IMPORT
from evomagentic.learning.importers.conversations import Recorded
from evomagentic.learning.importers.sources import Progress
from evomagentic.learning.recording import HostedRun
from evomagentic.learning.service import LearningService
from evomagentic.learning.workshop import workshop_of

LABEL = "label"
"""The key in a run's options for the outcome that it was imported with."""

_AT_A_TIME = 200


def learn_from(
    recorded: Sequence[Recorded],
    learning: LearningService,
    settings: Settings,
    models: ModelPool | None,
    progress: Progress,
) -> Usage:
    """Store turns as runs, teach the learners, and return the cost. Short transactions let a live app go on."""
    log, learners = Log(learning.home.engine, settings.namespace), [learner.name for learner in learning.learners]
    # After the first run the learners are all at one place in the log, and can share each reading of a trace.
    for start, end in pairwise([0, *range(1, len(recorded), _AT_A_TIME), len(recorded)]):
        with learning.home.engine.begin() as connection:
            for one in recorded[start:end]:
                run = HostedRun(one.trace, _result(one), options_of(one.outcome), one.outcome, learners)
                run.store(connection, log)
        learning.catch_up(settings.namespace, None)
        progress("Storing", end, len(recorded))
    progress("Learning", 0, None)
    meter = BudgetMeter(settings)
    learning.study(settings, workshop_of(meter, models), None)
    return meter.spent


def options_of(outcome: Outcome | None) -> dict[str, Any]:
    return {HOST: IMPORT, LABEL: outcome and [outcome.good, outcome.source]}


def _result(one: Recorded) -> Result:
    correct = one.outcome.good if one.outcome and one.outcome.confirmed else None
    about = {"reason": "It was imported.", "correct": correct, "rounds": 1, "usage": one.usage}
    return Result.model_validate({"run_id": one.trace.run_id, "status": "done", "answer": one.trace.reply, **about})

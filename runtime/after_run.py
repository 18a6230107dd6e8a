"""The slow part of learning, which follows an answer and is counted apart from it."""

import logging
from functools import partial

from evomagentic.backends.models.caller import BudgetMeter
from evomagentic.core.settings import Settings
from evomagentic.core.usage import Usage
from evomagentic.learning.service import Notify
from evomagentic.runtime.services import Services


def study(services: Services, settings: Settings, run_id: str, notify: Notify | None) -> Usage:
    """Let the learners do what they have queued, within a run's budgets. The cost is put to this run."""
    meter = BudgetMeter(settings, {}, 0)
    services.learning.study(settings, services.workshop(meter, notify or logging.getLogger("evomagentic").info), notify)
    if meter.spent.calls:
        services.home.runs.amend(run_id, lambda result: {"learning_usage": result.learning_usage + meter.spent})
    return meter.spent


def learn_after(services: Services, settings: Settings, run_id: str, notify: Notify | None) -> None:
    """Teach the learners a finished run. In an app the slow part follows on a thread, which also catches up for a run
    that ends while another is teaching, so that runs do not queue for it."""
    learning = services.learning
    if services.teaching.acquire(blocking=not services.embedded):
        try:
            learning.catch_up(settings.namespace, notify)
        finally:
            services.teaching.release()
    if services.embedded and (learning.having("learn") or learning.having("study")):
        services.background.add(
            (settings.namespace, settings.subject), partial(study, services, settings, run_id, None)
        )

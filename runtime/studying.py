"""The slow part of learning, which follows an answer and is counted apart from it."""

import logging
import threading

from evomagentic.backends.models.caller import Meter
from evomagentic.core.settings import Settings
from evomagentic.core.usage import Usage
from evomagentic.learning.service import Notify
from evomagentic.runtime.services import Services


def study(services: Services, settings: Settings, run_id: str, notify: Notify | None) -> Usage:
    """Let the learners do what they have queued, within a run's budgets. The cost is put to this run."""
    meter = Meter(settings, {}, 0)
    services.learning.study(settings, services.workshop(meter, notify or logging.getLogger("evomagentic").info), notify)
    if meter.spent.calls:
        services.home.runs.amend(run_id, lambda result: {"learning_usage": result.learning_usage + meter.spent})
    return meter.spent


def study_in_background(services: Services, settings: Settings, run_id: str) -> None:
    """Not as a daemon: a program that ends waits for it, and so keeps what it paid for."""
    if services.learning.having("study"):
        threading.Thread(target=study, args=(services, settings, run_id, None), name="evomagentic-study").start()

"""The slow part of learning, which follows an answer and is counted apart from it."""

import logging
import threading

from evomagentic.agents.learning import Notify
from evomagentic.agents.services import Services
from evomagentic.agents.workshop import LentTeam
from evomagentic.backends.models.caller import Meter
from evomagentic.backends.storage.learner_store import LearnerStore
from evomagentic.core.settings import Settings
from evomagentic.core.usage import Usage


def study(services: Services, settings: Settings, run_id: str, notify: Notify | None) -> Usage:
    """Let each learner catch up and do what it has queued, within a run's budgets. The cost is put to this run."""
    home, meter = services.home, Meter(settings, {}, 0)
    if settings.frozen:
        return meter.spent
    services.learning.catch_up(home, settings.namespace, notify)
    workshop = LentTeam(services, meter, notify or logging.getLogger("evomagentic").info)
    for learner in services.learning.having("study"):
        name = f"study/{learner.name}/{settings.namespace}/{settings.subject}"
        with (
            services.learning.guard(learner.name, "study", notify),
            home.if_free(name) as free,
            home.engine.connect() as connection,
        ):
            if free:
                store = LearnerStore(connection, learner.name, settings.namespace, settings.subject, commits=True)
                learner.study(store, workshop)
    if meter.spent.calls:
        home.runs.amend(run_id, lambda result: {"learning_usage": result.learning_usage + meter.spent})
    return meter.spent


def study_in_background(services: Services, settings: Settings, run_id: str) -> None:
    """Not as a daemon: a program that ends waits for it, and so keeps what it paid for."""
    if services.learning.having("study"):
        threading.Thread(target=study, args=(services, settings, run_id, None), name="evomagentic-study").start()

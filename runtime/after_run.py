"""The slow part of learning, which follows an answer and is counted apart from it."""

import logging
from functools import partial

from evomagentic.core.settings import Settings
from evomagentic.core.usage import Usage
from evomagentic.learning.background import follow_up
from evomagentic.learning.service import Notify
from evomagentic.runtime.services import Services


def study(services: Services, settings: Settings, run_id: str, notify: Notify | None) -> Usage:
    """Let the learners do what they have queued, within a run's budgets. The cost is put to this run."""
    say = notify or logging.getLogger("evomagentic").info
    return follow_up(services.learning, settings, run_id, lambda meter: services.workshop(meter, say), notify)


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

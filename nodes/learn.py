"""Learn from the run that has just finished."""

from evomagentic.agents.consulting import notifier
from evomagentic.agents.run import Run
from evomagentic.agents.studying import study_in_background
from evomagentic.backends.storage.pruning import prune_daily
from evomagentic.core.state import RunState, Update


def learn(state: RunState, run: Run) -> Update:
    """Teach the learners the episode. What needs a model is left until the answer is out."""
    services, settings = run.services, run.settings
    if not settings.frozen:
        services.learning.catch_up(services.home, settings.namespace, notifier(run))
        if services.studies_by_itself:
            study_in_background(services, settings, state["run_id"])
    with services.learning.guard("home", "prune old runs", notifier(run)):
        prune_daily(services.home, settings.keep_days)
    return {}

"""Learn from the run that has just finished."""

from evomagentic.backends.storage.pruning import prune_daily
from evomagentic.core.state import RunState, Update
from evomagentic.runtime.after_run import learn_after
from evomagentic.runtime.run import Run


async def learn(state: RunState, run: Run) -> Update:
    """Teach the learners the episode. What needs a model is left until the answer is out."""
    services, settings = run.services, run.settings
    if state["result"] and state["result"].status == "failed":
        return {}
    if not settings.frozen:
        learn_after(services, settings, state["run_id"], run.notify)
    with services.learning.guard("home", "prune old runs", run.notify):
        prune_daily(services.home, settings.keep_days)
    return {}

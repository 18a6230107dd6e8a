"""Learn from the run that has just finished."""

from functools import partial

from evomagentic.backends.storage.pruning import prune_daily
from evomagentic.core.state import RunState, Update
from evomagentic.runtime.run import Run


async def learn(state: RunState, run: Run) -> Update:
    """Give the learners the log's new events. Learning that needs a model waits until the answer is returned.

    In an app, a background thread does that later part. It also handles a long backlog, and the events of a run that
    ends while another run is teaching.
    """
    services, settings, learning = run.services, run.settings, run.services.learning
    if state["result"] and state["result"].status == "failed":
        return {}
    if not settings.frozen and services.teaching.acquire(blocking=not services.embedded):
        try:
            learning.catch_up(settings.namespace, run.notify, quickly=services.embedded)
        finally:
            services.teaching.release()
    if services.embedded and (learning.having("learn") or learning.having("study")):
        job = partial(services.study, settings, state["run_id"], None)
        services.background.add((settings.namespace, settings.subject), job)
    else:
        with learning.guard("", "prune old runs", run.notify):
            prune_daily(services.home, settings.keep_days)
    return {}

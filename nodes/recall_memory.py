"""Fetch the learners' advice for the task."""

from evomagentic.backends.storage.journal import ADVICE
from evomagentic.core.state import RunState, Update
from evomagentic.runtime.run import Run


async def recall_memory(state: RunState, run: Run) -> Update:
    """Put the advice in the journal and only its ids in the state, so that no checkpoint holds text to be forgotten."""
    if not (advice := run.recall()):
        return {}
    run.journal.put(ADVICE, {"advice": [one.model_dump() for one in advice]})
    run.announce("recalled", "memory", ", ".join(run.used.memories))
    return {"used": run.used}

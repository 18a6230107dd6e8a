"""What the learners have to say about the task."""

from evomagentic.backends.storage.journal import ADVICE
from evomagentic.core.state import RunState, Update
from evomagentic.runtime.run import Run


async def recall_memory(state: RunState, run: Run) -> Update:
    """The advice goes into the journal and only its ids into the state, so that no checkpointer keeps a copy."""
    if not (advice := run.recall()):
        return {}
    run.journal.put(ADVICE, {"advice": [one.model_dump() for one in advice]})
    run.announce("recalled", "memory", ", ".join(run.used.memories))
    return {"used": run.used}

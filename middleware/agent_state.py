"""What the middleware adds to an agent's state."""

from datetime import datetime
from typing import Annotated, Any, NotRequired

from langchain.agents.middleware.types import AgentState, OmitFromInput, PrivateStateAttr
from langgraph.channels import UntrackedValue
from pydantic import BaseModel

from evomagentic.core.learner import Action, PlannedCall
from evomagentic.core.result import Result
from evomagentic.core.usage import Usage


class RunProgress(BaseModel):
    """A request at work. It is checkpointed as JSON, and has nothing of the system prompt or of what was recalled."""

    run_id: str
    namespace: str
    subject: str | None
    time: datetime
    request_id: str | None
    """Of the user's message."""
    steps: int = 0
    """How many messages the model or a skill has given."""
    checkpoint_id: str = ""
    """From which the latest of them was made."""
    usage: dict[str, Usage] = {}
    action: Action | None = None
    """The skill's latest step, while it has the request."""
    planned: list[PlannedCall] = []
    """That step's calls which are yet to be made."""
    skill: str | None = None
    """The skill that saw the request through."""
    declined: str = ""
    """Why a skill did not."""
    decisions: dict[str, dict[str, Any]] = {}
    """A reviewer's, by `step/place of the call`."""
    not_tools: list[str] = []
    """The ids of calls that only carry structured output."""
    learnable: bool = True
    """False once something has happened that its trace would not show."""


class LearningState(AgentState[Any]):
    # Checkpoints stay plain data without the result. Being lost in a pause, it also shows that a run was resumed.
    result: NotRequired[Annotated[Result | None, UntrackedValue(Result, guard=False), OmitFromInput]]
    learning_progress: NotRequired[Annotated[dict[str, Any] | None, PrivateStateAttr]]

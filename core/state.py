"""The graph's state, and the narrower views of it that callers give and get."""

from typing import Any, NotRequired

from langgraph.graph import MessagesState
from pydantic import BaseModel

from evomagentic.core.episode import TaskTypeMatch
from evomagentic.core.learner import Mode
from evomagentic.core.ledgers import ProgressLedger, Step, TaskLedger, Turn, Verdict
from evomagentic.core.result import Result, Status, Used
from evomagentic.core.task import Task
from evomagentic.core.usage import Usage

Update = dict[str, Any]


class Stop(BaseModel, frozen=True):
    """Why a run cannot go on."""

    status: Status
    reason: str
    key: str = ""
    """When paused: where in the journal the person's answer belongs."""
    node: str = ""
    """When paused: the node that asked, and runs again."""
    by_storage: bool = False
    """When failed: the database has been waited for already."""


class RunInput(MessagesState):
    """The graph's input. The last user message is the task."""

    files: NotRequired[list[str] | None]
    workspace: NotRequired[str | None]
    check: NotRequired[str | None]
    task_type: NotRequired[str | None]


class RunOutput(MessagesState):
    """The graph's output. The last message is the answer."""

    result: Result


class RunState(RunInput):
    """No channel but `messages` has a reducer, so a follow-up starts clean and a parent graph gets no duplicates."""

    run_id: str
    task: Task
    now: str
    """The clock at the start of the run, so that a resumed run gets the same prompts."""
    given: int
    """How many of the messages the run was given. The rest are its own."""
    typing: TaskTypeMatch
    modes: dict[str, Mode]
    used: Used
    trusted: bool
    """Whether the learner's answer that is about to be verified may skip the critic."""
    folder_id: str
    """The run whose folder holds the attachments and the scratch workspace. Follow-ups keep it."""
    attachments: list[str]
    made_files: bool
    """Whether the team has left files in the scratch workspace."""
    surroundings: str
    """What prompts say about the files. Fixed at intake, so that their prefix stays stable."""
    workspace_digest: str
    reply_id: str | None
    """The id under which the assistant's reply was streamed. The answer's message takes it, to be shown only once."""
    task_ledger: TaskLedger | None
    progress_ledger: ProgressLedger | None
    step: Step | None
    proposed: str | None
    """The manager's agent for the step, if a learner has given it to another."""
    turns: list[Turn]
    told: list[str]
    """What the person has said of the plans, and when the team stalled."""
    stalls: int
    replans: int
    usage: dict[str, Usage]
    elapsed: float
    stop: Stop | None
    result: Result | None


_STORED = (ProgressLedger, Result, Step, Stop, Task, TaskLedger, TaskTypeMatch, Turn, Usage, Used, Verdict)
STORED_TYPES = frozenset(
    {*((kind.__module__, kind.__name__) for kind in _STORED), (TaskTypeMatch.__module__, "Typing")}
)
"""The classes that a checkpoint may hold, by module and name. One of format 4 has `Typing`, which is read as a dict."""


def task_ledger(state: RunState) -> TaskLedger:
    """The ledger, in the nodes that come after `plan`."""
    assert state["task_ledger"] is not None
    return state["task_ledger"]


def current_turns(state: RunState) -> list[Turn]:
    """The turns since the last replan."""
    return [turn for turn in state["turns"] if turn.plan == state["replans"]]


def results(turns: list[Turn]) -> list[Turn]:
    """The turns that could stand as an answer."""
    return [turn for turn in turns if turn.ok and not turn.advice]


def latest_verdict(state: RunState) -> Verdict | None:
    """The verdict that followed the last turn of the current plan, if one did."""
    turns = current_turns(state)
    return turns[-1].verdict if turns else None

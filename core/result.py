"""What a run gives back."""

from typing import Any, Literal

from pydantic import BaseModel

from evomagentic.core.usage import Usage

Status = Literal["done", "incomplete", "paused", "failed"]
FINAL = ("done", "incomplete")
"""The statuses of a run that has given its answer, and waits for neither a person nor a provider."""


class Used(BaseModel, frozen=True):
    """What was learned earlier and used in this run."""

    memories: list[str] = []
    skill: str | None = None
    """The skill that handled the request. The model may still have worded the reply."""
    overrides: int = 0
    read_ahead: int = 0
    """How many look-ups were made before the model asked for them."""
    policy: Literal["decision", "cheap"] | None = None
    """A trained decision, or the cheap model, took the request."""


class Result(BaseModel, frozen=True, use_attribute_docstrings=True):
    """The answer of a run, how far it can be trusted, and what it cost.

    A limit or an outage raises nothing, so check `status` before you use `answer`.

    Example:
        >>> result = graph.invoke({"messages": [("user", "What is 6 times 7?")]})["result"]
        >>> print(result.answer if result.status == "done" else result.reason)
    """

    run_id: str
    status: Status
    """`done` has an answer, `incomplete` a best effort, `paused` waits for a person and `failed` is an outage."""
    answer: str
    """The bare answer, or the best one so far."""
    reason: str
    """What passed the answer, or what stopped the run."""
    verified_by: Literal["check", "tester", "critic", "skill"] | None = None
    """What checked the answer and passed it. None if nothing did."""
    correct: bool | None = None
    """None without a confirmed outcome: a check, an answer key or feedback."""
    rounds: int = 0
    replans: int = 0
    usage: Usage = Usage()
    usage_by_role: dict[str, Usage] = {}
    learning_usage: Usage = Usage()
    used: Used = Used()
    files: list[str] = []
    """The paths of the files that the team made or changed."""
    diff: str = ""
    """What it changed in your workspace, in git's form. Of a long one, the start and the path of the whole."""
    sources: list[str] = []
    """The web pages that the answer rests on."""
    data: Any = None
    """The answer as an instance of `response_format`, when one was given."""

"""The errors that users see. Each message names the cause and the way out."""

import json
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError

    from evomagentic.core.usage import Usage


class EvomagenticError(Exception):
    """Base of the errors that the command prints without a traceback."""


class InputError(EvomagenticError, ValueError):
    """A task, file or setting cannot be used as given."""


class NoSuchRunError(InputError):
    """A home has no run of that id."""


class OutageError(EvomagenticError):
    """Something that a run depends on is down or refuses to serve. The run can be resumed once it is back."""


class StorageError(OutageError):
    """The home's database or disk cannot be used just now."""


class PostponedError(OutageError):
    """Learning has used its share of the tokens, so the work waits until later runs have raised the allowance."""


class RefusedError(OutageError):
    """A provider refused one request for what was in it, and may well serve others."""


class ModelRefusalError(RefusedError):
    """A model, or its provider's content filter, declined to answer. `usage` is what the call cost all the same."""

    def __init__(self, model: str, reason: str, usage: "Usage") -> None:
        super().__init__(model, reason, usage)
        self.usage = usage

    def __str__(self) -> str:
        model, reason, _ = self.args
        return f"{model} refused to answer ({reason}). Reword the task, or choose another --model."


class LimitReachedError(EvomagenticError):
    """A run has used up one of its budgets."""


class OutOfTimeError(LimitReachedError):
    """A run has used up its time."""

    def __init__(self) -> None:
        super().__init__("The run reached its time limit (--timeout).")


class QuestionError(EvomagenticError):
    """A run cannot go on until a person answers. The answer is journalled under `key`."""

    def __init__(self, question: str, key: str) -> None:
        super().__init__(question)
        self.key = key


def faults_of(error: "ValidationError") -> str:
    """A validation error in one line, without the values, which may be secret."""
    faults = []
    for fault in error.errors():
        field, message = ".".join(map(str, fault["loc"])), fault["msg"].removeprefix("Value error, ")
        faults.append(f"{field} is missing" if fault["type"] == "missing" else f"{field}: {message}".removeprefix(": "))
    return "; ".join(faults)


def missing_extra(what: str, extra: str) -> InputError:
    """The error for a feature whose packages are not installed, with the command that suits this installation."""
    from importlib.metadata import distribution

    origin = json.loads(distribution("evomagentic").read_text("direct_url.json") or "{}")
    if "vcs_info" in origin:
        command = f'Run: pip install "evomagentic[{extra}] @ git+{origin["url"]}@{origin["vcs_info"]["commit_id"]}"'
    elif "archive_info" in origin:
        command = f'Run: pip install "evomagentic[{extra}] @ {origin["url"]}"'
    else:
        command = f'In a clone of evomagentic, run: pip install ".[{extra}]"'
    return InputError(f"{what} needs the `{extra}` extra. {command}")

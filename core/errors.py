"""The errors that users see. Each message names the cause and the way out."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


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


class RefusedError(OutageError):
    """A provider refused one request for what was in it, and may well serve others."""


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
    return InputError(f'{what} needs the `{extra}` extra. In a clone of evomagentic, run: pip install ".[{extra}]"')

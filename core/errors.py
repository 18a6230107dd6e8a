"""The errors that users see. Each message names the cause and the way out."""


class EvomagenticError(Exception):
    """Base of the errors that the command prints without a traceback."""


class InputError(EvomagenticError, ValueError):
    """A task, file or setting cannot be used as given."""


class OutageError(EvomagenticError):
    """Something that a run depends on is down or refuses to serve. The run can be resumed once it is back."""


class LimitReachedError(EvomagenticError):
    """A run has used up one of its budgets."""


class QuestionError(EvomagenticError):
    """A run cannot go on until a person answers. The answer is journalled under `key`."""

    def __init__(self, question: str, key: str) -> None:
        super().__init__(question)
        self.key = key

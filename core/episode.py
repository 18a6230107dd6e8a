"""What the log holds: finished runs, their outcomes, and facts that users state."""

import hashlib
import re
from pathlib import PurePosixPath
from typing import Literal

from pydantic import BaseModel

from evomagentic.core.ledgers import OUTRIGHT, Transcript
from evomagentic.core.result import Status, Used
from evomagentic.core.trace import Trace
from evomagentic.core.usage import Usage
from evomagentic.core.words import words

Source = Literal["check", "expected", "feedback", "rating", "critic"]

FACT_ID, EXPERIENCE_ID, SKILL_ID, GRAPH_ID = (re.compile(f"{letter}[0-9a-f]{{11}}") for letter in "fesg")
NEIGHBOURS, FORMS = "similar answers", "answer forms"
"""The entries in `used.memories` for a run that was shown similar requests' answers, or confirmed answers' form."""

_RANK: dict[Source, int] = {"critic": 0, "rating": 1, "check": 2, "expected": 2, "feedback": 3}
_TABLES = (".csv", ".tsv", ".xlsx", ".xlsm", ".xls", ".ods")
_DATA = ("", ".json", ".jsonl", ".ndjson", ".xml", ".parquet", ".db", ".sqlite", ".zip")


class Outcome(BaseModel, frozen=True):
    """Whether a run's answer was good, and who says so."""

    good: bool
    source: Source
    answer: str | None = None
    """The right answer, where it is known."""
    note: str = ""

    @property
    def confirmed(self) -> bool:
        """Whether the source is trusted. The critic's verdict and an end user's rating are not."""
        return self.source not in ("critic", "rating")

    def over(self, earlier: "Outcome | None") -> "Outcome | None":
        """Merge this outcome over an earlier one, or give None if that outranks it. A repeat keeps the note."""
        if earlier is None:
            return self
        if _RANK[self.source] < _RANK[earlier.source]:
            return None
        if self.good != earlier.good or self.confirmed != earlier.confirmed:
            return self
        return self.model_copy(update={"answer": self.answer or earlier.answer, "note": self.note or earlier.note})


class TaskTypeMatch(BaseModel, frozen=True):
    """A task's type, as found at the start of its run."""

    id: str | None = None
    """None when no type was given and no learner was on."""
    named: bool = False
    akin: tuple[str, ...] = ()
    """Other types that the task fits so well that they should be merged with this one."""
    inputs: tuple[str, ...] = ()
    """The name and the first line of each file."""

    @property
    def layout(self) -> str:
        """A digest of the task's files, which is empty if it has none, and the same for next month's files.

        A table counts by its columns, other data by its name without the numbers, and a document by its format.
        """
        files = sorted({_layout_of(line) for line in self.inputs if ": " in line})
        if not files and self.inputs:
            # Names alone are those in a workspace, which come and go as its files are worked on.
            files = ["workspace"]
        return hashlib.sha256("\n".join(files).encode()).hexdigest()[:16] if files else ""


def _layout_of(line: str) -> str:
    name, _, first_line = re.sub(r"\d+", "0", line).partition(": ")
    suffix = PurePosixPath(name).suffix.lower()
    if suffix in _TABLES:
        return " ".join(sorted(set(words(first_line))))
    return name.casefold() if suffix in _DATA else suffix


class Episode(BaseModel, frozen=True):
    """A finished run, with its secrets redacted."""

    run_id: str
    task: str
    typing: TaskTypeMatch = TaskTypeMatch()
    status: Status = "done"
    answer: str
    transcript: Transcript = Transcript()
    usage: Usage = Usage()
    used: Used = Used()
    learners: tuple[str, ...] = ()
    """The names of the learners that were on, and so learn from it. A frozen run has none."""
    self_contained: bool = True
    """Whether the task's text was its only input: no files, tools or conversation, which could change the answer."""
    disturbed: bool = False
    """Whether a tool or an agent of the user's broke down, so that a failure says nothing about the approach."""
    standalone: bool = False
    """Whether it answered from its text and attachments alone and changed nothing, as a pure function could."""
    folder: str = ""
    """The run whose folder in the home holds its attachments."""
    attachments: tuple[str, ...] = ()

    @property
    def helpers(self) -> list[str]:
        """The built-in learners that had a part in the run. Facts and rules are always given, so do not count."""
        used, turns = self.used, self.transcript.turns
        parts = {
            "memory": any(EXPERIENCE_ID.fullmatch(name) or name in (NEIGHBOURS, FORMS) for name in used.memories),
            "skills": any(map(SKILL_ID.fullmatch, used.memories)) or any(turn.agent == OUTRIGHT for turn in turns),
            "graph": any(map(GRAPH_ID.fullmatch, used.memories)),
        }
        return [name for name, part in parts.items() if part]

    def excuses(self, outcome: Outcome | None) -> bool:
        """Whether a failure says nothing of the approach: something broke down, or a budget ran out midway."""
        turns = self.transcript.turns
        cut_short = self.status == "incomplete" and not (turns and turns[-1].verdict) and all(t.ok for t in turns)
        return outcome is not None and not outcome.good and (self.disturbed or cut_short)


class Fact(BaseModel, frozen=True):
    """Something that the operator stated outright."""

    id: str
    text: str
    expires: float | None = None
    """In seconds since the epoch."""
    always: bool = False
    """Whether it is a rule, which every prompt gets."""
    replaces: tuple[str, ...] = ()
    """The ids of the facts and notes that it hides."""
    stated: float | None = None
    """When it was stated, if the `now` setting fixed the clock. Otherwise its event's time applies."""


class LogEvent(BaseModel, frozen=True):
    """One numbered event, as a learner gets it."""

    number: int
    kind: Literal["episode", "outcome", "fact", "forget"]
    namespace: str
    subject: str | None
    time: float
    episode: Episode | None = None
    """The run, for an `episode` or `outcome` event. A run resumed after a limit logs a second, replacing episode."""
    trace: Trace | None = None
    """The run's tool calls and programs. None for a run that was stored before format 5."""
    outcome: Outcome | None = None
    """The run's outcome as it now stands. None after `evolve` has taken the run back."""
    previous: Outcome | None = None
    """The outcome that this learner was last given for the run, and should undo."""
    fact: Fact | None = None
    forgotten: tuple[str, ...] = ()
    """For a `forget` event: the ids of the runs and facts whose text has to be erased."""

"""What an import found, and what learning from it would save."""

from collections.abc import Sequence

from pydantic import BaseModel, computed_field

from evomagentic.core.clipping import count, one_line
from evomagentic.core.redaction import redact
from evomagentic.core.templates import render
from evomagentic.core.usage import Usage
from evomagentic.learning.forecast import Forecast
from evomagentic.learning.importers.conversations import Recorded
from evomagentic.learning.savings import Cost
from evomagentic.skills.kinds import Kind


class KindSummary(BaseModel, frozen=True, use_attribute_docstrings=True):
    """One kind of request among the traces."""

    name: str
    """The name of its skill, or else the tools that it used."""
    example: str
    traces: int
    standing: str | None
    """The state of its skill, if it has one."""
    reason: str
    """Why no skill serves it."""
    unlock: str
    """What the user could do so that a skill serves it, if anything."""

    @property
    def has_skill(self) -> bool:
        return self.standing in ("ready", "serving")


class ImportReport(BaseModel, frozen=True, use_attribute_docstrings=True):
    """What `import_traces` gives. Print it to read it."""

    traces: int = 0
    """The traces that were added: one for each of a user's turns."""
    already_there: int = 0
    """The traces that an earlier import had added."""
    forgotten: int = 0
    """The traces that were left out, since they or their subjects have been forgotten."""
    labelled: int = 0
    """How many of the traces, added now or before, are confirmed as right or wrong."""
    spent: Cost = Cost()
    """What the agent's model calls for them cost, as far as the traces say."""
    forecast: Forecast = Forecast()
    """What each way of saving would save on the next requests."""
    kinds: list[KindSummary] = []
    """The kinds of request, the most frequent first."""
    problems: list[str] = []
    """Each record that was skipped, and why."""
    notes: list[str] = []
    """Warnings about the source as a whole."""
    unused_feedback: dict[str, int] = {}
    """Feedback keys that were not taken for labels, with how often each occurs."""
    unknown_tools: list[str] = []
    """Tools that the traces call, and that neither they nor `tools` define."""
    faults: list[str] = []
    """Errors in learners. The traces are stored all the same, and importing again retries the learning."""
    learning_usage: Usage = Usage()

    @computed_field  # type: ignore[prop-decorator]
    @property
    def skipped(self) -> int:
        """How many records could not be used."""
        return len(self.problems)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def skills(self) -> int:
        """How many skills for requests like these serve, or are ready for approval."""
        return sum(kind.has_skill for kind in self.kinds)

    @property
    def summary(self) -> list[str]:
        """The report's first sentences. They hold nothing that a user wrote."""
        before = f", and {self.already_there:,} had been imported before" if self.already_there else ""
        labels = f"{self.labelled:,}" if self.labelled else "None"
        spent = self.spent if self.spent.tokens else count(round(self.spent.calls), "call")
        lines = {
            f"Left out {count(self.forgotten, 'trace')} that `memory forget` has erased.": self.forgotten,
            "Found no trace to import.": not self.kinds,
            f"Imported {count(self.traces, 'trace')}{before}. {labels} of them had a label.": self.kinds,
            f"The agent's model spent {spent} on them.": self.kinds,
            f"Learning took {Cost.of(self.learning_usage)}.": self.learning_usage.calls,
            **dict.fromkeys(self.notes, True),
            f"Feedback that was not taken for a label: {', '.join(self.unused_feedback)}. "
            "Name a key whose 1 means right and 0 wrong with --feedback-key.": self.unused_feedback,
            "Known only from their calls, since neither the traces nor --tools define them: "
            f"{one_line(', '.join(self.unknown_tools), 300)}.": self.unknown_tools,
        }
        return [line for line, applies in lines.items() if applies]

    def __str__(self) -> str:
        return render("learning/importers/report", report=self, count=count)


def summaries(found: Sequence[Kind], recorded: Sequence[Recorded]) -> list[KindSummary]:
    requests = {one.trace.run_id: one.trace.request for one in recorded}
    return [
        KindSummary(
            name=kind.name,
            example=one_line(redact(requests[kind.runs[0]][:1000]), 100),
            traces=len(kind.runs),
            standing=kind.standing,
            reason=kind.reason,
            unlock=kind.unlock,
        )
        for kind in found
        if kind.runs
    ]

"""What an import found: the kinds of request that recur, which became skills, and what the rest still need."""

from collections.abc import Sequence

from pydantic import BaseModel, computed_field

from evomagentic.core.clipping import one_line
from evomagentic.core.redaction import redact
from evomagentic.core.templates import render
from evomagentic.core.usage import Usage
from evomagentic.learning.importers.conversations import Recorded
from evomagentic.skills.kinds import Kind


class KindSummary(BaseModel, frozen=True, use_attribute_docstrings=True):
    """One kind of request among the traces."""

    name: str
    example: str
    traces: int
    served: int
    """How many of them its skill would now take."""
    calls_saved: int
    """The model calls that the agent made for those."""
    standing: str | None
    """`right` or `matches your agent` if it has a skill that serves. None if it has none."""
    reason: str
    """Why it has no such skill, or why the skill would pass some of the traces on."""
    unlock: str
    """What would change that."""


class ImportReport(BaseModel, frozen=True, use_attribute_docstrings=True):
    """What `import_traces` gives. Print it to read it."""

    traces: int = 0
    """The traces that were added: one for each of a user's turns."""
    already_there: int = 0
    """Those that an earlier import had added."""
    forgotten: int = 0
    """Those that were left out, since they or their subjects have been forgotten."""
    labelled: int = 0
    """Of those added now or before, those that are confirmed as right or wrong."""
    kinds: list[KindSummary] = []
    """The most frequent first."""
    problems: list[str] = []
    """Each record that was skipped, and why."""
    unused_feedback: dict[str, int] = {}
    """Feedback keys that were not taken for labels, with how often each occurs."""
    unknown_tools: list[str] = []
    """Tools that the traces call, and that were not given."""
    faults: list[str] = []
    """What went wrong in a learner. The traces are stored, and importing again takes it up."""
    learning_usage: Usage = Usage()

    @computed_field  # type: ignore[prop-decorator]
    @property
    def skipped(self) -> int:
        """How many records could not be used."""
        return len(self.problems)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def skills(self) -> int:
        """How many skills now serve requests like these."""
        return sum(kind.standing is not None for kind in self.kinds)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def served(self) -> int:
        """How many of the traces those skills would have taken."""
        return sum(kind.served for kind in self.kinds)

    def __str__(self) -> str:
        return render("learning/importers/report", report=self, counted=_counted)


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def is_served(kind: Kind) -> bool:
    """Whether it has a skill that is in service."""
    return kind.standing in ("ready", "serving")


def summaries(found: Sequence[Kind], recorded: Sequence[Recorded]) -> list[KindSummary]:
    by_id = {one.trace.run_id: one for one in recorded}
    return [
        KindSummary(
            name=kind.name,
            example=one_line(redact(by_id[next(iter(kind.runs))].trace.request[:1000]), 100),
            traces=len(kind.runs),
            served=len(kind.runs) * is_served(kind),
            calls_saved=sum(by_id[run_id].usage.calls for run_id in kind.runs) * is_served(kind),
            standing=kind.standing if is_served(kind) else None,
            reason=kind.reason,
            unlock=kind.unlock,
        )
        for kind in sorted(found, key=lambda kind: -len(kind.runs))
        if kind.runs
    ]

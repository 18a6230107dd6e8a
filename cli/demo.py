"""`demo`: a model handles a shop's refunds until a learned skill takes them over. It declines a near miss."""

import secrets
import time
from dataclasses import dataclass

from rich.table import Table

from evomagentic.cli.arguments import command_line
from evomagentic.cli.demo_shop import NEAR_MISS, REFUND_REQUESTS, CustomerRequest, Shop
from evomagentic.cli.live import LiveView
from evomagentic.cli.options import Flags, for_resume, settings_from
from evomagentic.cli.run import INTERRUPTED, open_runner
from evomagentic.cli.terminal import count, err, note, plain
from evomagentic.core.episode import Outcome
from evomagentic.core.errors import OutageError
from evomagentic.core.result import FINAL, Result
from evomagentic.core.task import Task
from evomagentic.learning.outcomes import conclude

_SERVED_SHOWN = 3


@dataclass(frozen=True)
class _Row:
    request: str
    result: Result
    right: bool
    seconds: float


class _Demo:
    """Ordinary runs in a new namespace. Each is labelled by what it did, as a person would label it."""

    def __init__(self, flags: Flags) -> None:
        self.flags = {"learn": "skills", "max_rounds": 2, "namespace": f"demo-{secrets.token_hex(3)}", **flags}
        if "model" not in settings_from(flags).model_fields_set:
            self.flags["model"] = "local:small"  # It is enough for this, and half the download.
        self.rows: list[_Row] = []
        self._settings, self._view, self._shop = settings_from(self.flags), LiveView(), Shop()
        self._runner = open_runner(self._settings, self._view, tools=self._shop.tools())

    def handle(self, request: CustomerRequest) -> None:
        note(f"\nCustomer: {request.text}", "bold")
        self._shop.changes.clear()
        started, home = time.monotonic(), self._runner.home
        with self._view.showing():
            result = self._runner.start(Task(text=request.text), for_resume(self.flags, self._settings, None))
        if result.status not in FINAL:
            raise OutageError(result.reason)
        right = self._shop.changes == request.due
        self.rows.append(_Row(request.summary, result, right, time.monotonic() - started))
        note(f"Reply: {result.answer}")
        note(f"Checked against the shop's books, and marked as {'right' if right else 'wrong'}.", "dim")
        conclude(home, home.runs.find(result.run_id), Outcome(good=right, source="feedback"))
        self._runner.study(result, lambda text: note(text, "bold magenta"))

    @property
    def served(self) -> list[_Row]:
        return [row for row in self.rows if row.result.used.skill]


def run_demo(flags: Flags) -> int:
    """A wrong run is shown as wrong. Only an outage fails the demo."""
    try:
        demo = _Demo(flags)
        for request in REFUND_REQUESTS:
            if len(demo.served) < _SERVED_SHOWN:
                demo.handle(request)
        note("\nThe next request looks like those, but asks for something else.", "bold magenta")
        demo.handle(NEAR_MISS)
    except KeyboardInterrupt:
        return INTERRUPTED
    err.print("", _table(demo.rows), "")
    if not demo.served:
        note("No skill was learned, since that takes three right runs. Try a stronger --model.")
        return 0
    note(_saving(demo.served, [row for row in demo.rows[:-1] if not row.result.used.skill]), "bold")
    if not demo.rows[-1].result.used.skill:
        note("It declined the last request, whose words none of its tests had, and so the model took that one.")
    note(f"Read the skill: {command_line(f'skills show {demo.served[0].result.used.skill}', demo.flags)}")
    return 0


def _table(rows: list[_Row]) -> Table:
    table = Table("Request", "Handled by", "Result", box=None, pad_edge=False)
    for column in ("Model calls", "Tokens", "Seconds"):
        table.add_column(column, justify="right")
    for row in rows:
        usage, who = row.result.usage, "the skill" if row.result.used.skill else "the model"
        grade = plain("right", "green") if row.right else plain("wrong", "red")
        table.add_row(row.request, who, grade, str(usage.calls), f"{usage.tokens:,}", f"{row.seconds:.1f}")
    return table


def _saving(served: list[_Row], by_the_model: list[_Row]) -> str:
    usual = sum(row.result.usage.tokens for row in by_the_model) / max(len(by_the_model), 1)
    saved = round(sum(usual - row.result.usage.tokens for row in served))
    calls = sum(row.result.usage.calls for row in served)
    return (
        f"The skill served {count(len(served), 'request')} with {count(calls, 'model call')}, saving {saved:,} tokens."
    )

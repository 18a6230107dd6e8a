"""`demo`: the manager plans a task, a look-up is made ahead, and a skill is reviewed, approved and served."""

import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from langchain_core.tools import BaseTool
from rich.table import Table

from evomagentic.cli import demo_shop
from evomagentic.cli.arguments import command_line
from evomagentic.cli.demo_shop import CustomerRequest
from evomagentic.cli.live import LiveView
from evomagentic.cli.options import STORE, Flags, for_resume, settings_from
from evomagentic.cli.run import INTERRUPTED, open_runner
from evomagentic.cli.skill_reviews import approve_skills, review_skills
from evomagentic.cli.terminal import count, err, note, plain
from evomagentic.core.episode import Outcome
from evomagentic.core.errors import OutageError
from evomagentic.core.result import FINAL, Result
from evomagentic.core.task import Task
from evomagentic.learning.approving import opened_library
from evomagentic.learning.importers.importing import import_traces
from evomagentic.learning.outcomes import conclude
from evomagentic.skills.library import CALLS_TOOLS
from evomagentic.skills.review import summary_of

_SERVED_SHOWN = 2


@dataclass(frozen=True)
class _Row:
    request: str
    result: Result
    right: bool
    seconds: float

    @property
    def handled_by(self) -> str:
        if self.result.used.skill:
            return "the skill"
        who = "the team" if "manager" in self.result.usage_by_role else "the model"
        return f"read-ahead and {who}" if self.result.used.read_ahead else who


class _Demo:
    """Ordinary runs in a new namespace. Each is labelled by what it did, as a person would label it."""

    def __init__(self, flags: Flags) -> None:
        self.flags = {"learn": "skills", "max_rounds": 3, "namespace": f"demo-{secrets.token_hex(3)}", **flags}
        if "model" not in settings_from(flags).model_fields_set:
            self.flags["model"] = "local:small"  # It is enough for this, and half the download.
        self.rows: list[_Row] = []
        self._view, self._shop = LiveView(), demo_shop.Shop()

    def show_the_manager(self) -> None:
        self._begin("1. A manager plans a task for its team, and keeps two ledgers.", (), team="full", frozen=True)
        result = self._handle(demo_shop.SUM)
        for title, text in self._runner.home.runs.find(result.run_id).transcript.sections():
            if title.endswith("ledger"):
                note(plain(f"\n{title}\n", "bold") + plain(text))

    def show_read_ahead(self) -> None:
        tools, past = [demo_shop.LOOK_UP], demo_shop.past_conversations()
        self._begin(f"2. From a made-up log of {len(past)} conversations, it learns to read ahead.", tools, frozen=True)
        import_traces(past, tools=tools, settings=self._settings.model_copy(update={"frozen": False}))
        if self._handle(demo_shop.QUESTION).used.read_ahead:
            note("The order was looked up before the model was asked, which saved a call.", "bold magenta")

    def show_a_skill(self) -> None:
        self._begin("3. Right runs become a skill, which serves once it is approved.", self._shop.tools())
        approved = False
        for request in demo_shop.REFUND_REQUESTS:
            if len(self.served) < _SERVED_SHOWN:
                self._handle(request)
            if not approved and (name := self._ready_skill()):
                # Without the model, which the review would ask about the prompt's rules.
                place = {key: value for key, value in self.flags.items() if key in STORE}
                note(f"\n$ {command_line(f'skills review {name}', place)}", "bold magenta")
                review_skills(place, name)
                note(f"\n$ {command_line(f'skills approve {name}', place)}", "bold magenta")
                approved = approve_skills(place, name, False, None, []) == 0
        note("\nThe next request looks like those, but asks for something else.", "bold magenta")
        self._handle(demo_shop.NEAR_MISS)

    def _ready_skill(self) -> str | None:
        with opened_library(self._settings, note) as library:
            refunding = (summary_of(library, one) for one in library.where(CALLS_TOOLS) if "refund" in one.skill.tools)
            return next((skill.name for skill in refunding if skill.state == "ready"), None)

    def _begin(self, title: str, tools: Sequence[BaseTool], **flags: Any) -> None:
        err.rule(title, align="left")
        self._settings = settings_from(self.flags | flags)
        self._runner = open_runner(self._settings, self._view, tools=tools)

    def _handle(self, request: CustomerRequest) -> Result:
        note(f"\nCustomer: {request.text}", "bold")
        self._shop.changes.clear()
        started, home = time.monotonic(), self._runner.home
        with self._view.showing():
            result = self._runner.start(Task(text=request.text), for_resume(self.flags, self._settings, None))
        if result.status not in FINAL:
            raise OutageError(result.reason)
        right = self._shop.changes == request.due and request.says in result.answer.lower()
        self.rows.append(_Row(request.summary, result, right, time.monotonic() - started))
        note(f"Reply: {result.answer}")
        note(f"Checked against the shop's books, and marked as {'right' if right else 'wrong'}.", "dim")
        conclude(home, home.runs.find(result.run_id), Outcome(good=right, source="feedback"))
        self._runner.study(result, lambda text: note(text, "bold magenta"))
        return result

    @property
    def served(self) -> list[_Row]:
        return [row for row in self.rows if row.result.used.skill]


def run_demo(flags: Flags) -> int:
    """A wrong run is shown as wrong. Only an outage fails the demo."""
    try:
        demo = _Demo(flags)
        demo.show_the_manager()
        demo.show_read_ahead()
        demo.show_a_skill()
    except KeyboardInterrupt:
        return INTERRUPTED
    err.print("", _table(demo.rows), "")
    if not demo.served:
        note("No skill was learned, since that takes three right runs. Try a stronger --model.")
        return 0
    refunds = [row for row in demo.rows if row.request.startswith("Refund") and not row.result.used.skill]
    note(_saving(demo.served, refunds), "bold")
    if not demo.rows[-1].result.used.skill:
        note(f"It declined the last one: {command_line(f'runs why {demo.rows[-1].result.run_id}', demo.flags)}")
    return 0


def _table(rows: list[_Row]) -> Table:
    table = Table("Request", "Handled by", "Result", box=None, pad_edge=False)
    for column in ("Calls", "Tokens", "Seconds"):
        table.add_column(column, justify="right")
    for row in rows:
        usage, grade = row.result.usage, plain("right", "green") if row.right else plain("wrong", "red")
        table.add_row(row.request, row.handled_by, grade, str(usage.calls), f"{usage.tokens:,}", f"{row.seconds:.1f}")
    return table


def _saving(served: list[_Row], by_the_model: list[_Row]) -> str:
    usual = sum(row.result.usage.tokens for row in by_the_model) / max(len(by_the_model), 1)
    saved = round(sum(usual - row.result.usage.tokens for row in served))
    calls = sum(row.result.usage.calls for row in served)
    return (
        f"The skill served {count(len(served), 'request')} with {count(calls, 'model call')}, saving {saved:,} tokens."
    )

"""`demo`: the manager plans a task, a look-up is made ahead, and a skill is reviewed, approved and served."""

import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from langchain_core.tools import BaseTool

from evomagentic.cli import demo_shop
from evomagentic.cli.demo_shop import CustomerRequest
from evomagentic.cli.ending import INTERRUPTED
from evomagentic.cli.groups.skill_reviews import approve_skills, review_skills
from evomagentic.cli.invocation import Invocation, command
from evomagentic.cli.live import LiveView
from evomagentic.cli.options import ALL, STORE, settings_from
from evomagentic.cli.run import open_runner
from evomagentic.cli.terminal import err, note, plain, table
from evomagentic.core.clipping import count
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

    def cells(self) -> tuple[object, ...]:
        usage, grade = self.result.usage, plain("right", "green") if self.right else plain("wrong", "red")
        return self.request, self._handled_by(), grade, usage.calls, f"{usage.tokens:,}", f"{self.seconds:.1f}"

    def _handled_by(self) -> str:
        if self.result.used.skill:
            return "the skill"
        who = "the team" if "manager" in self.result.usage_by_role else "the model"
        return f"read-ahead and {who}" if self.result.used.read_ahead else who


class _Demo:
    """Makes ordinary runs in a new namespace, and marks each as right or wrong by what it did in the shop."""

    def __init__(self, cli: Invocation) -> None:
        flags = {"learn": "skills", "max_rounds": 3, "namespace": f"demo-{secrets.token_hex(3)}", **cli.flags}
        if "model" not in cli.settings.model_fields_set:
            flags["model"] = "local:small"  # It is enough for this, and half the download.
        self.cli = Invocation.of(flags)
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
                # --model is left out, or the review would ask the model about the prompt's rules.
                place = Invocation.of({key: value for key, value in self.cli.flags.items() if key in STORE})
                for verb, function in (("review", review_skills), ("approve", approve_skills)):
                    note(f"\n$ {place.suggest(f'skills {verb} {name}')}", "bold magenta")
                    function(place, name)
                approved = True
        note("\nThe next request looks like those, but asks for something else.", "bold magenta")
        self._handle(demo_shop.NEAR_MISS)

    def _ready_skill(self) -> str | None:
        with opened_library(self._settings, note) as library:
            refunding = (summary_of(library, one) for one in library.where(CALLS_TOOLS) if "refund" in one.skill.tools)
            return next((skill.name for skill in refunding if skill.state == "ready"), None)

    def _begin(self, title: str, tools: Sequence[BaseTool], **flags: Any) -> None:
        err.rule(title, align="left")
        self._settings = settings_from(self.cli.flags | flags)
        self._runner = open_runner(self._settings, self._view, tools=tools)

    def _handle(self, request: CustomerRequest) -> Result:
        note(f"\nCustomer: {request.text}", "bold")
        self._shop.changes.clear()
        started, home = time.monotonic(), self._runner.home
        with self._view.showing():
            result = self._runner.start(Task(text=request.text), self.cli.run_options())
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


@command("demo", *ALL)
def run_demo(cli: Invocation) -> int:
    """A wrong run is shown as wrong. Only an outage fails the demo."""
    try:
        demo = _Demo(cli)
        demo.show_the_manager()
        demo.show_read_ahead()
        demo.show_a_skill()
    except KeyboardInterrupt:
        return INTERRUPTED
    rows = (row.cells() for row in demo.rows)
    err.print("", table(("Request", "Handled by", "Result"), ("Calls", "Tokens", "Seconds"), rows), "")
    if not demo.served:
        note("No skill was learned, since that takes three right runs. Try a stronger --model.")
        return 0
    refunds = [row for row in demo.rows if row.request.startswith("Refund") and not row.result.used.skill]
    note(_saving(demo.served, refunds), "bold")
    if not demo.rows[-1].result.used.skill:
        note(f"It declined the last one: {demo.cli.suggest(f'runs why {demo.rows[-1].result.run_id}')}")
    return 0


def _saving(served: list[_Row], by_the_model: list[_Row]) -> str:
    usual = sum(row.result.usage.tokens for row in by_the_model) / max(len(by_the_model), 1)
    saved = round(sum(usual - row.result.usage.tokens for row in served))
    calls = sum(row.result.usage.calls for row in served)
    return (
        f"The skill served {count(len(served), 'request')} with {count(calls, 'model call')}, saving {saved:,} tokens."
    )

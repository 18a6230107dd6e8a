"""Show a run's steps as they happen, above a status line with the acting agent and the cost so far."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import RenderableType
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from evomagentic.cli.terminal import err, note, plain, spending, warn, write
from evomagentic.core.clipping import one_line
from evomagentic.core.episode import SKILL_ID
from evomagentic.core.events import Event
from evomagentic.core.ledgers import ASSISTANT, OUTRIGHT

_LINES_OF_A_RESULT = 6
_KINDS = {"f": "something you said", "e": "an earlier run", "g": "a lesson", "p": "program"}


class LiveView:
    """Listens to a run. A pipe gets no status line. With `streams`, the reply goes to stdout as it is written."""

    def __init__(self, streams: bool = False) -> None:
        self.streams = streams
        self.streamed = ""
        """The last message that was streamed."""
        self._spinner = Spinner("dots")
        self._started = time.monotonic()
        self._doing = "starting"
        self._spent = spending(0, 0, None)
        self._live: Live | None = None
        self._run_id: str | None = None
        self._is_writing = False

    @contextmanager
    def showing(self) -> Iterator[None]:
        self._started, self.streamed = time.monotonic(), ""
        self._doing, self._spent = "starting", spending(0, 0, None)
        self._spin()
        try:
            yield
        finally:
            self._run_id = None
            self._stop_spinning()
            self._end_message()

    def _spin(self) -> None:
        if err.is_terminal:
            self._live = Live(console=err, get_renderable=self._status, transient=True, redirect_stdout=False)
            self._live.start()

    def _stop_spinning(self) -> None:
        if self._live:
            self._live.stop()
        self._live = None

    def _stream(self, text: str) -> None:
        if not self._is_writing:
            self._stop_spinning()  # The status line would be drawn over a half-written one.
            self._is_writing, self.streamed = True, ""
        self.streamed += text
        write(text, end="")

    def _end_message(self) -> None:
        if self._is_writing and not self.streamed.endswith("\n"):
            write("")
        self._is_writing = False

    def _status(self) -> RenderableType:
        seconds = time.monotonic() - self._started
        self._spinner.update(
            text=plain(self._doing, "bold") + plain(f"  {self._spent}, {seconds:.0f} s", "not bold dim")
        )
        return self._spinner

    def __call__(self, event: Event) -> None:
        if event["kind"] != "token":
            self._show(event)
        elif self.streams and event["run_id"] == self._run_id:  # An interrupted run's call may go on writing.
            self._stream(event["text"])

    def _show(self, event: Event) -> None:
        kind, role, text, self._run_id = event["kind"], event["role"], event["text"], event["run_id"]
        if self._is_writing:
            self._end_message()
            self._spin()
        self._spent = spending(event["calls"], event["tokens"], event["cost_usd"])
        if kind in ("working", "step"):
            self._doing = f"{role}: {text}" if kind == "working" else f"{role}: working"
        if kind == "started":
            note(f"Run {event['run_id']}", "dim")
        elif kind == "recalled" and (recalled := _recalled(text)):
            note(_said(role, f"recalled {recalled}", "bold magenta"))
        elif kind == "plan":
            note(plain("Plan\n", "bold") + plain(_indented(text, None)))
        elif kind == "step" and role != ASSISTANT:
            note(_said(role, text, "bold cyan"))
        elif kind == "tool":
            note(f"  > {one_line(text, 160)}", "dim")
        elif kind == "turn" and role not in (ASSISTANT, OUTRIGHT):  # Their turn is the answer, printed later.
            note(_indented(text, _LINES_OF_A_RESULT))
        elif kind == "verdict":
            first, _, rest = text.partition("\n")
            first = re.sub(r": (```\w*)?$", "", first)  # The tester's reason opens with its program.
            note(_said(role, first, "bold green" if text.startswith("passed") else "bold red"))
            if rest and not text.startswith("passed"):
                note(_indented(rest, _LINES_OF_A_RESULT))
        elif kind == "notice":
            warn(text)
        elif kind == "working" and not err.is_terminal:
            note(f"{role}: {text} ({self._spent})")


def _recalled(ids: str) -> str:
    """Say what kind of memory each id is. Skills are left out, since one is named when it is tried."""
    said = []
    for one in (one for one in ids.split(", ") if not SKILL_ID.fullmatch(one)):
        kind = _KINDS.get(one[0]) if re.fullmatch(r"[a-z][0-9a-f]{11}", one) else None
        said.append("last time's program" if kind == "program" else f"{one} ({kind})" if kind else one)
    return ", ".join(said)


def _said(role: str, text: str, style: str) -> Text:
    return Text.assemble(plain(role, style), plain(f": {one_line(text, 240)}"))


def _indented(text: str, most: int | None) -> str:
    """Indent the last `most` lines of a text, which is where its result usually is."""
    lines = [one_line(line, 240) for line in text.splitlines() if line.strip()]
    shown = lines if most is None or len(lines) <= most else ["...", *lines[-most:]]
    return "\n".join(f"  {line}" for line in shown)

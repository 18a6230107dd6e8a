"""The view of a run at work: its steps as they happen, above a line with the acting agent and the cost."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import RenderableType
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from evomagentic.cli.terminal import err, note, plain, spending
from evomagentic.core.clipping import one_line
from evomagentic.core.events import Event

_LINES_OF_A_RESULT = 6


class View:
    """Piped, it prints the same steps as plain lines."""

    def __init__(self) -> None:
        self._spinner = Spinner("dots")
        self._started = time.monotonic()
        self._doing = "starting"
        self._spent = spending(0, 0, None)

    @contextmanager
    def showing(self) -> Iterator[None]:
        self._started = time.monotonic()
        if not err.is_terminal:
            yield
            return
        with Live(
            console=err, get_renderable=self._status, transient=True, redirect_stdout=False, refresh_per_second=4
        ):
            yield

    def _status(self) -> RenderableType:
        seconds = time.monotonic() - self._started
        self._spinner.update(
            text=plain(self._doing, "bold") + plain(f"  {self._spent}, {seconds:.0f} s", "not bold dim")
        )
        return self._spinner

    def __call__(self, event: Event) -> None:
        kind, role, text = event["kind"], event["role"], event["text"]
        self._spent = spending(event["calls"], event["tokens"], event["cost_usd"])
        if kind in ("working", "step"):
            self._doing = f"{role}: {text}" if kind == "working" else f"{role}: working"
        if kind == "started":
            note(f"Run {event['run_id']}", "dim")
        elif kind == "recalled":
            note(_said(role, f"recalled {text}", "bold magenta"))
        elif kind == "plan":
            note(plain("Plan\n", "bold") + plain(_indented(text, None)))
        elif kind == "step":
            note(_said(role, text, "bold cyan"))
        elif kind == "tool":
            note(f"  > {one_line(text, 160)}", "dim")
        elif kind == "turn":
            note(_indented(text, _LINES_OF_A_RESULT))
        elif kind == "verdict":
            first, _, rest = text.partition("\n")
            note(_said(role, first, "bold green" if text.startswith("passed") else "bold red"))
            if rest and not text.startswith("passed"):
                note(_indented(rest, _LINES_OF_A_RESULT))
        elif kind == "notice":
            note(text, "yellow")
        elif kind == "working" and not err.is_terminal:
            note(f"{role}: {text} ({self._spent})")


def _said(role: str, text: str, style: str) -> Text:
    return Text.assemble(plain(role, style), plain(f": {one_line(text, 240)}"))


def _indented(text: str, most: int | None) -> str:
    """The last lines, where a result usually is."""
    lines = [one_line(line, 240) for line in text.splitlines() if line.strip()]
    shown = lines if most is None or len(lines) <= most else ["...", *lines[-most:]]
    return "\n".join(f"  {line}" for line in shown)

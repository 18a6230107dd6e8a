"""Write to the terminal and read from it. Results go to stdout, and progress and errors to stderr.

Text from users and models is never read as Rich markup or as a terminal's control codes.
"""

import json
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from textwrap import indent
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Column, Table
from rich.text import Text

from evomagentic.backends.storage.runs import StoredRun
from evomagentic.core.clipping import count, one_line
from evomagentic.core.events import Event
from evomagentic.core.settings import Settings
from evomagentic.core.usage import Usage

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Discard the output and carry on, so that a run's files are still delivered after `| head`."""
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())


out = _Console(highlight=False, markup=False, emoji=False)
err = _Console(stderr=True, highlight=False, markup=False, emoji=False)


def plain(text: str, style: str = "") -> Text:
    return Text(_CONTROLS.sub("", text), style)


def note(text: str | Text, style: str = "") -> None:
    """Print progress or an error to stderr."""
    err.print(plain(text, style) if isinstance(text, str) else text, soft_wrap=True)


def warn(text: str) -> None:
    note(text, "yellow")


def show(text: str | Text, style: str = "") -> None:
    """Print a result to stdout. Lines are not wrapped, so code and commands can be copied."""
    out.print(plain(text, style) if isinstance(text, str) else text, soft_wrap=True)


def show_sections(sections: Iterable[tuple[str, str]]) -> None:
    """Print each text that is not empty under its title."""
    for title, text in sections:
        if text:
            show(title, "bold cyan")
            show(coloured_diff(text) if text.startswith("@@") else indent(text, "  "))
            show("")


def write(text: str, end: str = "\n") -> None:
    """Print to stdout. A pipe gets the text unchanged, and a terminal gets it without control codes."""
    try:
        print(_CONTROLS.sub("", text) if sys.stdout.isatty() else text, end=end, flush=True)
    except BrokenPipeError:
        out.on_broken_pipe()


def write_json(value: Any) -> None:
    """Print a value as JSON. It may be or contain pydantic models."""
    write(json.dumps(value, default=lambda model: model.model_dump(mode="json", by_alias=True)))


def read_message() -> str:
    """Read a line of input, and further lines while they end in a backslash. The prompt never goes into a pipe."""
    lines = ["\\"]
    while lines[-1].endswith("\\"):
        prompt = "> " if len(lines) == 1 else "  "
        if not sys.stdout.isatty():
            print(prompt * sys.stdin.isatty(), end="", file=sys.stderr, flush=True)
        lines.append(input(prompt * sys.stdout.isatty()).rstrip())
    return "\n".join(line.removesuffix("\\") for line in lines).strip()


def coloured_diff(text: str, style: str = "") -> Text:
    """If the text contains a diff, colour its added lines green and its removed lines red."""
    shown = plain(text, style)
    if re.search(r"^@@ ", text, re.MULTILINE):
        for start, colour in ((r"\+", "green"), ("-", "red"), ("@@", "cyan"), (" ", "default")):
            shown.highlight_regex(rf"(?m)^{start}.*$", colour)
    return shown


def table(labels: Sequence[str], figures: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    """Make a table with left-aligned columns headed `labels`, and then right-aligned ones headed `figures`."""
    made = Table(*labels, *(Column(name, justify="right") for name in figures), box=None, pad_edge=False)
    for row in rows:
        made.add_row(*(cell if isinstance(cell, Text) else plain(str(cell)) for cell in row))
    return made


def warn_if_unprotected(settings: Settings) -> None:
    if settings.sandbox == "none":
        warn("The sandbox is off: the model's code runs with your rights.")


def named(run: StoredRun) -> str:
    """Name a run in a message, by the start of its request in quotes."""
    return f'"{one_line(run.task.text, 60)}"'


def spending(calls: int, tokens: int, cost_usd: float | None) -> str:
    return f"{count(calls, 'call')}, {count(tokens, 'token')}" + ("" if cost_usd is None else f", ${cost_usd:.4f}")


def spent(usage: Usage) -> str:
    return spending(usage.calls, usage.tokens, usage.cost_usd)


def cost(usage: Usage) -> str:
    return f"{spent(usage)}, {usage.seconds:.1f} s in the model"


class ProgressBar:
    """A bar over many tasks, which listens to their runs' events. It is hidden unless stderr is a terminal."""

    def __init__(self) -> None:
        columns = BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
        self._progress = Progress(
            *columns,
            console=err,
            transient=True,
            redirect_stdout=False,
            refresh_per_second=2,
            disable=not err.is_terminal,
        )
        self._bar = self._progress.add_task("")
        self._name = ""

    @contextmanager
    def showing(self, total: int) -> Iterator[None]:
        self._progress.reset(self._bar, total=total)
        with self._progress:
            yield

    def begin(self, name: str) -> None:
        self._name = plain(one_line(name, 40)).plain
        self._progress.update(self._bar, description=self._name)

    def advance(self) -> None:
        self._progress.advance(self._bar)

    def __call__(self, event: Event) -> None:
        if event["kind"] in ("working", "step"):
            self._progress.update(self._bar, description=f"{self._name}: {event['role']}")
        elif event["kind"] == "notice":
            warn(event["text"])

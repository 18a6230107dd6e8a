"""A progress bar over many tasks. Piped, there is only the line that each task prints."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from evomagentic.cli.terminal import err, note, plain
from evomagentic.core.clipping import one_line
from evomagentic.core.events import Event


class ProgressBar:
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
            note(event["text"], "yellow")

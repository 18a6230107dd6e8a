"""A report as sentences and tables, which the terminal and an HTML page both show."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from rich import box
from rich.table import Table

from evomagentic.cli.terminal import note, out, plain, show
from evomagentic.core.errors import InputError
from evomagentic.core.templates import render
from evomagentic.learning.forecast import Forecast


@dataclass(frozen=True)
class Section:
    """A table. Its first column names the row."""

    title: str
    columns: list[str]
    rows: list[list[str]]
    note: str = ""
    text_columns: tuple[int, ...] = (0,)
    examples: list[str] = field(default_factory=list)
    """A request for each row."""
    quoting: tuple[int, ...] = ()
    """The columns that may quote a customer. They come last. A section with any is printed as a list, not a table."""


@dataclass(frozen=True)
class Page:
    title: str
    namespace: str
    cards: dict[str, str]
    """The main figures, which only the HTML has."""
    lines: list[str]
    forecast: Forecast
    sections: list[Section]
    caveats: Sequence[str] = ()
    bars: Sequence[tuple[str, float, float]] = ()
    """A name, what was spent and what was saved, in `unit`."""
    unit: str = "tokens"

    def print(self) -> None:
        for line in self.lines:
            show(line)
        for section in (section for section in self.sections if section.rows):
            _print(section)
        if self.forecast.rungs:
            show("\nWhat more could be saved", "bold")
            show("\n".join(f"  {rung}" for rung in self.forecast.rungs))
            show(self.forecast.method, "dim")
        if self.caveats:
            show("\n".join(["", *self.caveats]), "dim")

    def write(self, path: Path, examples: bool) -> None:
        """Write the HTML page. Without `examples`, it has none of the customers' words."""
        path = path.expanduser()
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(render("cli/report.html", page=self, examples=examples), encoding="utf-8")
        except OSError as error:
            raise InputError(f"Cannot write {path}: {error.strerror}. Name a file, such as report.html.") from error
        note(f"Wrote {path}")


def _print(section: Section) -> None:
    show(f"\n{section.title}", "bold")
    if section.quoting:
        for row, example in zip(section.rows, section.examples, strict=True):
            details = [("Such as", example), *zip(section.columns[1:], row[1:], strict=True)]
            lines = [row[0], *(f"  {name}: {value}" for name, value in details if value != "-")]
            show("\n".join(lines))
    else:
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        for place, name in enumerate(section.columns):
            is_text = place in section.text_columns
            heading = name if is_text else "\n".join(name.rsplit(" ", 1))
            table.add_column(heading, justify="left" if is_text else "right", overflow="fold", no_wrap=not is_text)
        for row in section.rows:
            table.add_row(*map(plain, row))
        out.print(table)
    if section.note:
        show(section.note, "dim")

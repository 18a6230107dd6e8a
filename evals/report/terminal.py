"""The report as the terminal shows it."""

import re
from collections.abc import Iterator

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table as RichTable
from rich.text import Text

from evomagentic.evals.report.summary import Crash, Summary
from evomagentic.evals.report.tables import ReportTable, benchmark_table, overall_tables
from evomagentic.evals.report.wording import PHASES, headline, sample_note, warnings

_NAME_LINE = re.compile(r".{1,16}$|.{1,15}[ :/_-]|.{16}")
"""One line of a name: at most 16 characters, ending at a separator if there is one."""


def render(summary: Summary) -> RenderableType:
    """The tables and caveats, fit for 80 columns. Long names wrap and are never cut."""
    return Group(*_parts(summary))


def _parts(summary: Summary) -> Iterator[RenderableType]:
    yield _text(f"Evaluation of {summary.benchmark}", "bold")
    yield _text(headline(summary))
    yield from (_text(warning, "yellow") for warning in warnings(summary))
    for phase in summary.phases:
        name = PHASES[phase.phase]
        yield Text()
        yield _text(f"== {name} ==", "bold")
        yield _text(sample_note(phase.overall), "yellow" if phase.overall.small else "")
        for table in overall_tables(phase):
            yield from _table(table.title, table)
        # With one task to each benchmark, their tables would only push the main one off the screen.
        benchmarks = phase.benchmarks if any(group.tasks != 1 for group in phase.benchmarks) else []
        for group in benchmarks:
            yield from _table(f"{name}: {group.benchmark}", benchmark_table(group))
        if benchmarks and summary.baseline:
            yield Text()
            yield _text("A benchmark's p is adjusted over all benchmarks and conditions of the phase.", "dim")
    if summary.crashes:
        yield Text()
        yield _text("Crashes (counted as wrong)", "bold")
        yield from (_crash(crash, summary.repeats) for crash in summary.crashes)


def _table(title: str, table: ReportTable) -> Iterator[RenderableType]:
    grid = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for name in table.columns:
        grid.add_column(Text(name), justify="left" if name in table.labels else "right", overflow="fold")
    for row in table.rows:
        grid.add_row(*(_cell(row.get(name, ""), name in table.labels) for name in table.columns))
    yield Text()
    yield _text(title, "bold")
    yield grid
    if table.note:
        yield _text(table.note, "dim")


def _cell(text: str, label: bool) -> Text:
    """Names are folded here, since Rich would otherwise make room for them by breaking the figures."""
    cell = _text(text)
    return Text("\n".join(_NAME_LINE.findall(cell.plain)), overflow="fold") if label else cell


def _crash(crash: Crash, repeats: int) -> Text:
    where = PHASES[crash.phase].lower() + (f", repeat {crash.repeat}" if repeats > 1 else "")
    reason = " ".join(crash.reason.split()) or "no reason recorded"
    return _text(f"- {crash.condition} on {crash.benchmark}/{crash.id} ({where}): {reason}")


def _text(text: str, style: str = "") -> Text:
    """`Text` reads no markup, and control characters are spelt out so that the terminal cannot obey them."""
    return Text("".join(c if c.isprintable() else ascii(c)[1:-1] for c in text), style, overflow="fold")

"""`stats`, in the terminal, as JSON and as a page."""

from datetime import date, timedelta
from pathlib import Path

from rich import box
from rich.table import Table

from evomagentic.cli.options import Flags, settings_from
from evomagentic.cli.stats_tables import Section, caveats, dollars, headlines, sections, share
from evomagentic.cli.terminal import note, out, plain, write_json
from evomagentic.core.errors import InputError
from evomagentic.core.templates import render
from evomagentic.learning.stats import Stats, stats_of


def show_stats(flags: Flags, days: int | None, page: Path | None) -> int:
    settings = settings_from(flags)
    today = settings.now.date() if settings.now else date.today()
    stats = stats_of(settings, today - timedelta(days=days - 1) if days else None)
    if page:
        _write_page(stats, page.expanduser())
    if settings.json_output:
        write_json(stats.model_dump(mode="json"))
    elif not stats.kinds:
        note(f"There are no runs in the namespace {settings.namespace}" + (f" since {stats.since}." if days else "."))
    elif not page:
        for line in headlines(stats):
            out.print(plain(line), soft_wrap=True)
        for section in sections(stats):
            _print(section)
        for line in ["", *caveats(stats)]:
            out.print(plain(line, "dim"), soft_wrap=True)
    return 0


def _print(section: Section) -> None:
    out.print(plain(f"\n{section.title}", "bold"))
    if section.is_prose:
        for row, example in zip(section.rows, section.examples, strict=True):
            details = [("Such as", example), *zip(section.columns[1:], row[1:], strict=True)]
            lines = [row[0], *(f"  {name}: {value}" for name, value in details if value != "-")]
            out.print(plain("\n".join(lines)), soft_wrap=True)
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
        out.print(plain(section.note, "dim"), soft_wrap=True)


def _write_page(stats: Stats, page: Path) -> None:
    parts = {"headlines": headlines(stats), "sections": sections(stats), "caveats": caveats(stats)}
    try:
        page.parent.mkdir(parents=True, exist_ok=True)
        page.write_text(render("cli/stats.html", stats=stats, dollars=dollars, share=share, **parts), encoding="utf-8")
    except OSError as error:
        raise InputError(f"Cannot write {page}: {error.strerror}. Name a file, such as stats.html.") from error
    note(f"Wrote {page}")

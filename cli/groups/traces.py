"""The `traces` and `stats` commands."""

from pathlib import Path
from typing import Annotated

import typer

from evomagentic.cli.options import ALL, STORE, Flags, with_flags

traces_app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Learn from another agent's traces.")


_IMPORT = {
    name: ALL[name] for name in ("read_only", "base_url", "prices", "teacher", "max_tokens", "max_cost", "learn", "mcp")
}
_WRITER = {"model": ("--model", str, "SPEC", "Writes the skills that code cannot work out. Default: none.")}
Html = Annotated[Path | None, typer.Option(metavar="FILE", help="Write it as a page, with no customer's words.")]
Examples = Annotated[bool, typer.Option("--examples", help="Let the page quote a request of each kind.")]


@traces_app.command("import")
@with_flags(_WRITER | _IMPORT | STORE)
def traces_import(
    flags: Flags,
    source: Annotated[str, typer.Argument(metavar="FILE", help="A file of traces, a folder, or langsmith:PROJECT.")],
    tools: Annotated[
        list[str] | None,
        typer.Option("--tools", "--tool", metavar="FILE.py:NAME", help="The agent's tools. None of them is called."),
    ] = None,
    format: Annotated[
        str, typer.Option(metavar="NAME", help="openai, langchain, anthropic, langsmith, langfuse or otel.")
    ] = "auto",
    feedback_key: Annotated[
        str | None, typer.Option(metavar="KEY", help="The feedback whose 1 means right and 0 wrong.")
    ] = None,
    days: Annotated[int, typer.Option(min=1, metavar="N", help="How far back to read a LangSmith project.")] = 30,
    html: Html = None,
    examples: Examples = False,
) -> int:
    """Learn from recorded traces, and forecast what that would save. Run again, it adds nothing."""
    from evomagentic.cli.traces import import_file

    return import_file(flags, source, tools or [], html, examples, format=format, feedback_key=feedback_key, days=days)


@with_flags({"prices": ALL["prices"]} | STORE)
def stats(
    flags: Flags,
    days: Annotated[int | None, typer.Option(min=1, max=36500, metavar="N", help="Only the last N days.")] = None,
    html: Html = None,
    examples: Examples = False,
) -> int:
    """Show what requests cost, what learning saved, and what more it could save."""
    from evomagentic.cli.stats import show_stats

    return show_stats(flags, days, html, examples)

"""The options of `traces import` and `stats`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from evomagentic.cli.invocation import Invocation, command
from evomagentic.cli.options import STORE
from evomagentic.cli.stats import show_stats
from evomagentic.cli.traces import import_file

Html = Annotated[Path | None, Option(metavar="FILE", help="Write it as a page, with no customer's words.")]
Examples = Annotated[bool, Option("--examples", help="Let the page quote a request of each kind.")]


@command(
    "traces import", "read_only", "base_url", "prices", "teacher", "max_tokens", "max_cost", "learn", "mcp", *STORE
)
def import_traces(
    cli: Invocation,
    source: Annotated[str, Argument(metavar="FILE", help="A file of traces, a folder, or langsmith:PROJECT.")],
    tools: Annotated[
        list[str] | None,
        Option("--tools", "--tool", metavar="FILE.py:NAME", help="The agent's tools. None of them is called."),
    ] = None,
    format: Annotated[
        str, Option(metavar="NAME", help="openai, langchain, anthropic, langsmith, langfuse or otel.")
    ] = "auto",
    feedback_key: Annotated[
        str | None, Option(metavar="KEY", help="The feedback whose 1 means right and 0 wrong.")
    ] = None,
    days: Annotated[int, Option(min=1, metavar="N", help="How far back to read a LangSmith project.")] = 30,
    html: Html = None,
    examples: Examples = False,
    model: Annotated[
        str | None, Option(metavar="SPEC", help="Writes the skills that code cannot work out. Default: none.")
    ] = None,
) -> int:
    flags = cli.flags | ({"model": model} if model else {})
    return import_file(flags, source, tools or [], html, examples, format=format, feedback_key=feedback_key, days=days)


@command("stats", "prices", *STORE)
def stats(
    cli: Invocation,
    days: Annotated[int | None, Option(min=1, max=36500, metavar="N", help="Only the last N days.")] = None,
    html: Html = None,
    examples: Examples = False,
) -> int:
    return show_stats(cli.flags, days, html, examples)

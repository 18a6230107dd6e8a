"""The `memory` commands."""

from pathlib import Path
from typing import Annotated

import typer

from evomagentic.cli.options import ALL, NAMESPACE, STORE, Flags, Limit, with_flags

memory_app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="See and change what the team remembers.")

_MODELS = {name: ALL[name] for name in ("model", "base_url", "teacher")}
_Proposal = Annotated[str, typer.Argument(metavar="ID", help="A proposal's. A note's or its run's means that note.")]


@memory_app.command("review")
@with_flags(_MODELS | NAMESPACE)
def memory_review(flags: Flags) -> int:
    """Show the proposed rules with their tests, and how the rules in force are doing.

    With your agent's --model, it first words and tests those that your app has not. No tool is called.
    """
    from evomagentic.cli.rule_review import review

    return review(flags)


@memory_app.command("approve")
@with_flags(NAMESPACE)
def memory_approve(
    flags: Flags,
    name: _Proposal,
    text: Annotated[str | None, typer.Option(metavar="RULE", help="Your own wording.")] = None,
    replaces: Annotated[list[str] | None, typer.Option(metavar="ID", help="A rule that no longer holds.")] = None,
) -> int:
    """Make a proposal or a note a rule, which every subject's requests get."""
    from evomagentic.cli.rule_review import approve

    return approve(flags, name, text, replaces or [])


@memory_app.command("reject")
@with_flags(NAMESPACE)
def memory_reject(flags: Flags, name: _Proposal) -> int:
    """Turn a proposed rule down. Its notes stay with their own subjects."""
    from evomagentic.cli.rule_review import reject

    return reject(flags, name)


@memory_app.command("list")
@with_flags(STORE)
def memory_list(flags: Flags, limit: Limit = 50) -> int:
    """List experiences, corrections, facts, rules and lessons, the latest first."""
    from evomagentic.cli.memory import list_memories

    return list_memories(flags, limit)


@memory_app.command("show")
@with_flags(STORE)
def memory_show(flags: Flags, memory_id: Annotated[str, typer.Argument(metavar="ID", help="Or its start.")]) -> int:
    """Show a memory, and the runs that it came from."""
    from evomagentic.cli.memory import show_memory

    return show_memory(flags, memory_id)


@memory_app.command("search")
@with_flags(STORE)
def memory_search(flags: Flags, query: Annotated[str, typer.Argument(help="Any words.")], limit: Limit = 10) -> int:
    """Search by meaning, as the memory agent does."""
    from evomagentic.cli.memory import search_memories

    return search_memories(flags, query, limit)


@memory_app.command("add")
@with_flags(STORE)
def memory_add(
    flags: Flags,
    fact: Annotated[str, typer.Argument(help="Without --subject, it holds for the whole namespace.")],
    expires: Annotated[str | None, typer.Option(metavar="WHEN", help="A date, or a span such as 30d or 12h.")] = None,
    always: Annotated[bool, typer.Option("--always", help="Make it a rule, which every prompt gets.")] = False,
    replaces: Annotated[list[str] | None, typer.Option(metavar="ID", help="A fact that no longer holds.")] = None,
) -> int:
    """State a fact for related tasks to use, or a rule for all tasks."""
    from evomagentic.cli.memory import add_memory

    return add_memory(flags, fact, expires, always, replaces or [])


@memory_app.command("graph")
@with_flags(STORE)
def memory_graph(
    flags: Flags,
    out: Annotated[Path, typer.Option(metavar="PATH", help="The page. GraphML goes beside it.")] = Path("graph.html"),
) -> int:
    """Write the knowledge graph as a page: what is mastered, what is weak, and where each lesson came from."""
    from evomagentic.cli.memory import write_graph

    return write_graph(flags, out)


@memory_app.command("forget")
@with_flags(STORE)
def memory_forget(
    flags: Flags, name: Annotated[str | None, typer.Argument(metavar="[ID]", help="A memory's or a run's.")] = None
) -> int:
    """Erase a memory, a run or, with only --subject, a whole subject.

    An experience takes the runs that it came from with it, their files too. This cannot be undone.
    """
    from evomagentic.cli.memory import forget

    return forget(flags, name)

"""The surface of `memory`, `skills`, `policy`, `traces` and `stats`. Each command imports its work when it runs."""

from pathlib import Path
from typing import Annotated

import typer

from evomagentic.cli.options import ALL, NAMESPACE, POLICY, STORE, Flags, Limit, with_flags

memory_app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="See and change what the team remembers.")
skills_app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="See and change the skill library.")
policy_app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="See and reset the routing policy.")
traces_app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Learn from another agent's traces.")

SkillName = Annotated[str, typer.Argument(metavar="NAME", help="A skill's name.")]


@memory_app.command("list")
@with_flags(STORE)
def memory_list(flags: Flags, limit: Limit = 50) -> int:
    """List experiences, corrections, facts, rules and lessons, the latest first."""
    from evomagentic.cli.memory import list_memories

    return list_memories(flags, limit)


@memory_app.command("methods")
@with_flags(NAMESPACE)
def memory_methods(flags: Flags, limit: Limit = 50) -> int:
    """List the methods that all subjects share: which agents and tools worked, in what order."""
    from evomagentic.cli.memory import list_methods

    return list_methods(flags, limit)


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


@skills_app.command("list")
@with_flags(STORE)
def skills_list(flags: Flags) -> int:
    """List skills, with their standing."""
    from evomagentic.cli.skills import list_skills

    return list_skills(flags)


@skills_app.command("show")
@with_flags(STORE)
def skills_show(flags: Flags, name: SkillName) -> int:
    """Show a skill's code, versions and latest uses."""
    from evomagentic.cli.skills import show_skill

    return show_skill(flags, name)


@skills_app.command("export")
@with_flags(STORE)
def skills_export(
    flags: Flags,
    out: Annotated[Path, typer.Option(metavar="PATH", help="A folder, or a .zip file.")],
    names: Annotated[list[str] | None, typer.Argument(help="Default: all that are not deprecated.")] = None,
) -> int:
    """Write skills out, a folder each."""
    from evomagentic.cli.skills import export_skills

    return export_skills(flags, names or [], out)


@skills_app.command("import")
@with_flags(ALL)
def skills_import(
    flags: Flags, path: Annotated[Path, typer.Argument(help="A skill's folder, a folder of them, or an archive.")]
) -> int:
    """Take in skills. Code has to pass the gate, which asks the critic."""
    from evomagentic.cli.skills import import_skills

    return import_skills(flags, path)


@skills_app.command("pin")
@with_flags(STORE)
def skills_pin(
    flags: Flags,
    name: SkillName,
    version: Annotated[int | None, typer.Option(min=1, metavar="N", help="Restore this version.")] = None,
    undo: Annotated[bool, typer.Option("--undo", help="Let it change again.")] = False,
) -> int:
    """Keep anything automatic from changing a skill."""
    from evomagentic.cli.skills import pin_skill

    return pin_skill(flags, name, version, undo)


@skills_app.command("deprecate")
@with_flags(STORE)
def skills_deprecate(
    flags: Flags, name: SkillName, undo: Annotated[bool, typer.Option("--undo", help="Use it again.")] = False
) -> int:
    """Stop using a skill."""
    from evomagentic.cli.skills import deprecate_skill

    return deprecate_skill(flags, name, undo)


@policy_app.command("show")
@with_flags(POLICY)
def policy_show(flags: Flags) -> int:
    """Show for each task type how often it overrides the manager, and how that went."""
    from evomagentic.cli.policy import show_policy

    return show_policy(flags)


@policy_app.command("reset")
@with_flags(NAMESPACE)
def policy_reset(flags: Flags) -> int:
    """Erase what the policy and auto have learned. This cannot be undone."""
    from evomagentic.cli.policy import reset_policy

    return reset_policy(flags)


_IMPORT = {name: ALL[name] for name in ("base_url", "prices", "teacher", "max_tokens", "max_cost", "learn", "mcp")}
_WRITER = {"model": ("--model", str, "SPEC", "Writes the skills that code cannot work out. Default: none.")}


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
        str, typer.Option(metavar="NAME", help="openai, langchain, anthropic, langsmith or otel. Default: any.")
    ] = "auto",
    feedback_key: Annotated[
        str | None, typer.Option(metavar="KEY", help="The feedback whose 1 means right and 0 wrong.")
    ] = None,
    days: Annotated[int, typer.Option(min=1, metavar="N", help="How far back to read a LangSmith project.")] = 30,
) -> int:
    """Learn skills from recorded traces, and report what they would have served. Run again, it adds nothing."""
    from evomagentic.cli.traces import import_file

    return import_file(flags, source, tools or [], format, feedback_key, days)


@with_flags(STORE)
def stats(
    flags: Flags,
    days: Annotated[int | None, typer.Option(min=1, max=36500, metavar="N", help="Only the last N days.")] = None,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Write it as a page.")] = None,
) -> int:
    """Show what requests cost, and what skills served and saved."""
    from evomagentic.cli.stats import show_stats

    return show_stats(flags, days, html)

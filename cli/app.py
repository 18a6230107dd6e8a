"""The list of commands, their `--help`, and the entry point.

Only the module of the command that was typed is imported, so a command does not wait for what the others need.
"""

import atexit
import gc
import io
import os
import sys
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from evomagentic.core.errors import EvomagenticError, OutageError

_GROUPS = {
    "runs": "Look at earlier runs, and undo their changes.",
    "memory": "See and change what the team remembers.",
    "skills": "See and change the skill library.",
    "policy": "See and reset the policy.",
    "traces": "Learn from another agent's traces.",
}
_COMMANDS = {
    "run": {
        "run": "Do one task.",
        "resume": "Continue a run that was interrupted, paused or out of budget.\n\n"
        "Its flags apply again, unless you give others.",
    },
    "chat": {"chat": "Talk, with files and follow-ups. Type /help there."},
    "feedback": {"feedback": "Say whether a run was right, so that the team learns from it."},
    "batch": {"batch": "Run a file of tasks. A second run skips the finished ones."},
    "evolve": {"evolve": "Train on graded tasks, and keep what does no harm. A second run resumes."},
    "evaluate": {
        "eval": "Compare conditions on a stream of tasks. A second run resumes.",
        "report": "Show an evaluation's results, and write them as an HTML page.",
    },
    "export": {
        "export": "Write what a namespace has learned to one file. Its subjects' text and files are left out.",
        "import": "Import a file made by `export` into an empty namespace.",
        "move": "Copy the SQLite home into PostgreSQL. Every namespace's runs, files and learning go to --database.",
    },
    "demo": {"demo": "Watch the manager, read-ahead and a learned skill at work in a made-up shop."},
    "doctor": {"doctor": "Check the settings, the home, the sandbox and the models. It also repairs the search index."},
    "groups.runs": {
        "runs list": "List runs, the latest first.",
        "runs show": "Show a run's ledgers, turns and cost.",
        "runs why": "Say who took each step of a run, and why each learner did or did not.",
        "runs prune": "Delete old runs' checkpoints and output files, in every namespace. Records and learning stay.",
    },
    "groups.changes": {
        "runs diff": "Show what a run changed in your workspace or your files.",
        "runs undo": "Revert a run's changes, unless you have edited those files since.",
        "runs apply": "Make the changes of a dry run, or of a run that was undone.",
    },
    "groups.rules": {
        "memory review": "Show the proposed rules with their tests, and how the rules in force are doing.\n\n"
        "With your agent's --model, it first writes and tests any proposal that is still waiting. No tool is called.",
        "memory approve": "Turn a proposal or a note into a rule, which every subject's requests get.",
        "memory reject": "Reject a proposed rule. Its notes stay with their own subjects.",
    },
    "groups.memory": {
        "memory list": "List experiences, corrections, facts, rules and lessons, the latest first.",
        "memory show": "Show a memory, and the runs that it came from.",
        "memory search": "Search by meaning, as the memory agent does.",
        "memory add": "State a fact for related tasks to use, or a rule for all tasks.",
        "memory graph": "Draw the knowledge graph: what is mastered, what is weak, and each lesson's source.",
        "memory forget": "Erase a memory, a run or, with only --subject, a whole subject.\n\n"
        "Erasing an experience also erases the runs that it came from, and their files. This cannot be undone.",
    },
    "groups.skills": {
        "skills list": "List skills, with the state of each and the reason for it.",
        "skills show": "Show a skill's code, versions and latest uses.",
        "skills export": "Export skills, each as a folder.",
        "skills import": "Import skills. Their code has to pass its tests.",
        "skills pin": "Stop learning from changing a skill.",
        "skills deprecate": "Retire a skill, so that no skill takes its requests.",
    },
    "groups.skill_reviews": {
        "skills review": "Show what you need to decide on a skill: its code, its record and what it does not check.",
        "skills approve": "Let a skill that calls your tools serve, or resume one that is paused.",
    },
    "groups.skill_saving": {
        "skills save": "Keep a good run as a skill, for later files. A model is asked only if its program needs repair."
    },
    "groups.skill_runs": {"skills run": "Run a skill by its name. It needs no model."},
    "groups.policy": {
        "policy show": "Show what the policy serves, its error and saving, and where it overrides the manager.",
        "policy reset": "Erase what the policy and `--learn auto` have learned. This cannot be undone.",
    },
    "groups.traces": {
        "traces import": "Learn from recorded traces, and forecast what that would save. No trace is added twice.",
    },
    "stats": {"stats": "Show what requests cost, what learning saved, and what more it could save."},
}
"""For each module, the commands that it defines with `@command`, and their help."""

_COMMAND_SECTIONS = {
    "Everyday commands": "run chat feedback runs skills resume",
    "Many tasks": "batch traces evolve eval report",
    "What has been learned": "memory stats policy export import",
}
_OPTION_SECTIONS = {
    "Checking the answer": "check expect task_type",
    "Models": "base_url role_models temperature reply_tokens context_size tool_calls prices retries "
    "requests_per_minute cheap_model max_error",
    "Reading files": "encoding",
    "Limits": "max_rounds max_replans max_tokens max_cost timeout",
    "Asking you first": "ask review approve",
    "Tools, agents and the web": "tools read_only agents drop_agents mcp team web web_allow web_deny sandbox",
    "Learning": "learn trust_skills frozen teacher explore policy_rule learners",
    "Where things are kept": "home namespace subject database chroma_url",
}
_EVERYDAY = "Everyday options"
_MOST_OPTIONS_WITHOUT_SECTIONS = 12


class _Command(TyperCommand):
    """A command whose help lists its everyday options first, and those in `_OPTION_SECTIONS` under their titles."""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        shown = (one for one in self.get_params(ctx) if not getattr(one, "hidden", False))
        return ["[OPTIONS]", *(piece for one in shown for piece in one.get_usage_pieces(ctx))]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        records = [(one, record) for one in self.get_params(ctx) if (record := one.get_help_record(ctx))]
        if len(records) <= _MOST_OPTIONS_WITHOUT_SECTIONS:
            return super().format_options(ctx, formatter)
        title_of = {name: title for title, names in _OPTION_SECTIONS.items() for name in names.split()}
        sections: dict[str, list[tuple[str, str]]] = {one: [] for one in ("Arguments", _EVERYDAY, *_OPTION_SECTIONS)}
        for one, record in records:
            is_argument = one.param_type_name == "argument"
            sections["Arguments" if is_argument else title_of.get(one.name or "", _EVERYDAY)].append(record)
        return _write_sections(sections, formatter)


class _Root(TyperGroup):
    """The top-level command, whose help lists the others in sections."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        rows = {name: (name, one.get_short_help_str(formatter.width - 14)) for name, one in self.commands.items()}
        sections = {title: [rows.pop(name) for name in names.split()] for title, names in _COMMAND_SECTIONS.items()}
        _write_sections({**sections, "Setting up": list(rows.values())}, formatter)


def _write_sections(sections: dict[str, list[tuple[str, str]]], formatter: Any) -> None:
    for title, records in sections.items():
        if records:
            with formatter.section(title):
                formatter.write_dl(records)


def _version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"evomagentic {version('evomagentic')}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Agents that do your tasks, and learn the ones that recur.

    Exit codes: 0 done, 1 incomplete or paused, 2 bad usage or input, 3 failed.
    """


def _build_app(words: list[str] | None) -> typer.Typer:
    """Load the command that `words` start with, or all of them for None. The others only appear in help."""
    plain: dict[str, Any] = {"no_args_is_help": True, "rich_markup_mode": None}
    app = typer.Typer(cls=_Root, callback=_root, add_completion=False, pretty_exceptions_enable=False, **plain)
    groups = {name: typer.Typer(name=name, help=text, **plain) for name, text in _GROUPS.items()}
    for group in groups.values():
        app.add_typer(group)
    for module, commands in _COMMANDS.items():
        for name, text in commands.items():
            path = name.split()
            callback = _load(module, name) if words is None or words[: len(path)] == path else lambda: None
            groups.get(path[0], app).command(path[-1], cls=_Command, help=text)(callback)
    return app


def _load(module: str, name: str) -> Any:
    from evomagentic.cli.invocation import CALLBACKS

    import_module(f"evomagentic.cli.{module}")
    return CALLBACKS[name]


def __getattr__(name: str) -> typer.Typer:
    """Give `app`, the Typer app with every command loaded, from which the manual is generated."""
    if name != "app":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _build_app(None)


def main() -> None:
    gc.set_threshold(50_000)  # At Python's 700, garbage collection takes a seventh of the import time.
    atexit.register(gc.freeze)  # Skips the last collection, at exit.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")  # Looking for them reads every installed package's metadata.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        _build_app([word for word in sys.argv[1:] if word != "--"])(prog_name="evomagentic")
    except (EvomagenticError, OSError) as error:
        from evomagentic.cli.terminal import note

        note(f"Error: {error}", "red")
        sys.exit(3 if isinstance(error, OutageError | OSError) else 2)

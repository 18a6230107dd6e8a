"""`--help` with the everyday commands and options first, and the rest in named groups."""

from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup

_FEW = 12
"""So many options need no groups."""
_EVERYDAY = "Everyday options"
_OPTIONS = {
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
_COMMANDS = {
    "Everyday commands": "run chat feedback runs skills resume",
    "Many tasks": "batch traces evolve eval report",
    "What has been learned": "memory stats policy export import",
}


class GroupedCommand(TyperCommand):
    """An option that no group names is one of the command's own, and counts as an everyday one."""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        shown = (one for one in self.get_params(ctx) if not getattr(one, "hidden", False))
        return ["[OPTIONS]", *(piece for one in shown for piece in one.get_usage_pieces(ctx))]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        records = [(one, record) for one in self.get_params(ctx) if (record := one.get_help_record(ctx))]
        if len(records) <= _FEW:
            return super().format_options(ctx, formatter)
        group_of = {name: title for title, names in _OPTIONS.items() for name in names.split()}
        sections: dict[str, list[tuple[str, str]]] = {title: [] for title in ("Arguments", _EVERYDAY, *_OPTIONS)}
        for one, record in records:
            is_argument = one.param_type_name == "argument"
            sections["Arguments" if is_argument else group_of.get(one.name or "", _EVERYDAY)].append(record)
        return _write(sections, formatter)


class GroupedCommands(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        rows = {name: (name, one.get_short_help_str(formatter.width - 14)) for name, one in self.commands.items()}
        sections = {title: [rows.pop(n) for n in names.split() if n in rows] for title, names in _COMMANDS.items()}
        _write({**sections, "Setting up": list(rows.values())}, formatter)


def _write(sections: dict[str, list[tuple[str, str]]], formatter: Any) -> None:
    for title, records in sections.items():
        if records:
            with formatter.section(title):
                formatter.write_dl(records)


def group_options(app: typer.Typer) -> None:
    """Of every command that has been added to the app and its groups."""
    for command in app.registered_commands:
        command.cls = GroupedCommand
    for group in app.registered_groups:
        if group.typer_instance:
            group_options(group.typer_instance)

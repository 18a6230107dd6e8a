"""Write the manual's lists of commands and settings from the code: python docs/generate.py"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer

from evomagentic import Settings
from evomagentic.cli.app import app
from evomagentic.cli.options import ALL

MARK = "<!-- The rest is written by docs/generate.py. -->\n"
_SHARED = {flag for flag, *_ in ALL.values()}


def commands(group: Any, path: str = "") -> Iterator[str]:
    for name, command in sorted(group.commands.items()):
        if hasattr(command, "commands"):
            continue
        own = [one for one in command.params if one.opts[0] not in _SHARED and not getattr(one, "hidden", False)]
        options = [one for one in own if one.param_type_name == "option"]
        arguments = [one.metavar or one.name.upper() for one in own if one not in options]
        flags = " ".join(f"`{one.opts[0]}`" for one in options)
        summary = command.help.partition("\n")[0]
        yield f"- **`{' '.join([path + name, *arguments])}`** {summary} {flags}".rstrip()
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield f"\n## {name}\n"
            yield from commands(command, f"{name} ")


def settings() -> Iterator[str]:
    yield "\n| Name and flag | Default | Meaning |\n|---|---|---|"
    for name, field in Settings.model_fields.items():
        flag = f"<br>`{ALL[name][0]}`" if name in ALL else ""
        unset = field.default_factory or field.default is None or field.default is False or field.default in ((), {})
        yield f"| `{name}`{flag} | {'' if unset else f'`{field.default}`'} | {field.description} |"


def pages() -> dict[Path, str]:
    """Each page as it should be. What stands before the mark is kept."""
    folder = Path(__file__).parent / "reference"
    parts = {folder / "commands.md": ["", *commands(typer.main.get_command(app))], folder / "settings.md": settings()}
    return {page: page.read_text().partition(MARK)[0] + MARK + "\n".join(lines) + "\n" for page, lines in parts.items()}


if __name__ == "__main__":
    for page, text in pages().items():
        page.write_text(text)

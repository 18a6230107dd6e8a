"""Print users' and models' text as text: never as Rich markup, and never as a terminal's control codes."""

import json
import os
import re
import sys
from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.text import Text

if TYPE_CHECKING:
    from evomagentic.core.settings import Settings
    from evomagentic.core.usage import Usage

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """A reader that has gone, as `head` does, must not keep a run's files from being delivered."""
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())


out = _Console(highlight=False, markup=False, emoji=False)
err = _Console(stderr=True, highlight=False, markup=False, emoji=False)


def plain(text: str, style: str = "") -> Text:
    return Text(_CONTROLS.sub("", text), style)


def note(text: str | Text, style: str = "") -> None:
    """Progress and errors go to stderr, so that stdout holds only the result."""
    err.print(plain(text, style) if isinstance(text, str) else text, soft_wrap=True)


def write(text: str) -> None:
    """A program that reads the output gets it unchanged."""
    try:
        print(_CONTROLS.sub("", text) if sys.stdout.isatty() else text, flush=True)
    except BrokenPipeError:
        out.on_broken_pipe()


def write_part(text: str) -> None:
    """A piece of an answer, for a terminal."""
    print(_CONTROLS.sub("", text), end="", flush=True)


def coloured_diff(text: str, style: str = "") -> Text:
    """Text with the lines that a diff in it adds in green, and those that it removes in red."""
    shown = plain(text, style)
    if re.search(r"^@@ ", text, re.MULTILINE):
        for start, colour in ((r"\+", "green"), ("-", "red"), ("@@", "cyan"), (" ", "default")):
            shown.highlight_regex(rf"(?m)^{start}.*$", colour)
    return shown


def warn_if_unprotected(settings: "Settings") -> None:
    if settings.sandbox == "none":
        note("The sandbox is off: the model's code runs with your rights.", "yellow")


def write_json(value: Any) -> None:
    write(json.dumps(value))


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def correctness(correct: bool | None) -> str:
    return {None: "", True: ", correct", False: ", not correct"}[correct]


def spending(calls: int, tokens: int, cost_usd: float | None) -> str:
    return f"{count(calls, 'call')}, {count(tokens, 'token')}" + ("" if cost_usd is None else f", ${cost_usd:.4f}")


def cost(usage: "Usage") -> str:
    return f"{spending(usage.calls, usage.tokens, usage.cost_usd)}, {usage.seconds:.1f} s in the model"

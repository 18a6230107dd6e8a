"""What a command is called with, and the decorator that makes a function a command.

    @command("runs list", *STORE)
    def list_runs(cli: Invocation, limit: Limit = 50) -> None: ...

A new command also needs a line in `app.py`.
"""

import functools
import inspect
import os
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.runs import StoredRun
from evomagentic.cli.options import ALL, HOME, Flags, settings_from
from evomagentic.core.config_files import OPERATOR_ONLY, working_folder_config
from evomagentic.core.errors import InputError
from evomagentic.core.settings import Settings
from evomagentic.learning.recording import store_queued

LAST = "last"
CALLBACKS: dict[str, Callable[..., None]] = {}
"""Typer's callback for each command whose module has been imported."""

_SAFEGUARDS = ("approve", "web_deny", "ask", "review")
_Function = TypeVar("_Function", bound=Callable[..., int | None])


@dataclass(frozen=True)
class Invocation:
    """The flags that a command was given, the settings that follow from them, and the home that those name."""

    flags: Flags
    settings: Settings

    @classmethod
    def of(cls, flags: Flags) -> "Invocation":
        return cls(flags, settings_from(flags))

    @functools.cached_property
    def home(self) -> Home:
        return Home.of(self.settings)

    @property
    def json(self) -> bool:
        return self.settings.json_output

    @property
    def place(self) -> str:
        """The namespace and the home, for a message that says where nothing was found."""
        return f"the namespace {self.settings.namespace} of {self.home.database.name}"

    def find_run(self, name: str) -> StoredRun:
        """Find a run by its id, the start of its id, or `last`."""
        store_queued(self.home)
        if name.lower() == LAST:
            return self.home.runs.last(self.settings.namespace, self.settings.subject)
        return self.home.runs.find(name, self.flags.get("namespace"))

    def resolve_last(self, name: str) -> str:
        """Replace `last` with the last run's id, and leave any other id as it is."""
        return self.find_run(name).id if name.lower() == LAST else name

    def suggest(self, words: str, **overrides: str | None) -> str:
        """Spell out a command for the user to type, with the flags that lead to this home, namespace and subject."""
        flags = self.flags | overrides
        places = [
            f" --{name} {shlex.quote(str(flags[name]))}" for name in ("home", "namespace", "subject") if flags.get(name)
        ]
        return f"evomagentic {words}{''.join(places)}" + " --database URL" * ("database" in flags)

    def run_options(self, expect: str | None = None) -> dict[str, Any]:
        """The options to store with a run, from which `inheriting` restores its flags."""
        kept = {name: value for name, value in self.flags.items() if name not in HOME}
        if any(mark in kept.get("base_url", "") for mark in "@?"):
            del kept["base_url"]  # A password or a query may be secret.
        for name in {"agents", "tools", "learners"} & kept.keys():
            kept[name] = [str(Path(path).absolute()) if ".py:" in path else path for path in kept[name]]
        # A safeguard from a variable or a config file has to hold in the process that resumes the run too.
        kept |= {name: value for name in (*_SAFEGUARDS, "web_allow") if (value := getattr(self.settings, name))}
        kept |= {"mcp": str(Path(kept["mcp"]).expanduser().absolute())} if "mcp" in kept else {}
        return {"flags": kept, "own_server": bool(self.settings.base_url), "expect": expect}

    def inheriting(self, run: StoredRun) -> "Invocation":
        """Add the flags that a run was started with. Those that are given now take precedence."""
        flags, settings, earlier = self.flags, self.settings, dict(run.options.get("flags", {}))
        if "model" in flags and flags["model"].partition(":")[0] != earlier.get("model", "").partition(":")[0]:
            earlier.pop("base_url", None)
        is_named = "home" in flags or os.environ.get("EVOMAGENTIC_HOME")
        if not is_named and "home" in working_folder_config(Settings.model_fields):
            # That home came with the working folder, so its runs are trusted no more than its config file.
            earlier = {name: value for name, value in earlier.items() if name not in OPERATOR_ONLY - set(_SAFEGUARDS)}
        owner = {"namespace": run.namespace, "subject": run.subject}
        merged = earlier | flags
        merged |= {name: value for name, value in owner.items() if name in merged or value != getattr(settings, name)}
        for name in {"approve", "web_deny"} & earlier.keys():
            merged[name] = list(dict.fromkeys([*earlier[name], *getattr(settings, name)]))
        inherited = Invocation.of(merged)
        if run.options.get("own_server") and not inherited.settings.base_url and "model" not in flags:
            raise InputError(f"Run {run.id} used a server whose address was not stored. Give --base-url again.")
        return inherited


def command(name: str, *settings: str) -> Callable[[_Function], _Function]:
    """Register a function as a command, which also takes the flags of the named settings.

    The function gets an `Invocation` and its own options, and returns the exit code, or None for 0.
    """

    def register(function: _Function) -> _Function:
        def callback(**values: Any) -> None:
            given = {setting: values.pop(setting) for setting in settings}
            flags = {setting: value for setting, value in given.items() if value not in (None, [], ())}
            raise typer.Exit(function(Invocation.of(flags), **values) or 0)

        _, *own = inspect.signature(function).parameters.values()
        parameters = [*own, *map(_parameter, settings)]
        callback.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        callback.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        CALLBACKS[name] = callback
        return function

    return register


@functools.cache
def _parameter(setting: str) -> inspect.Parameter:
    flag, kind, metavar, text = ALL[setting]
    option = typer.Option(flag, metavar=metavar, help=text, envvar="EVOMAGENTIC_JSON" if flag == "--json" else None)
    return inspect.Parameter(
        setting, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind | None, option]
    )

"""The flags that stand for settings. Several commands share them, so each is declared once, here."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from evomagentic.core.errors import InputError, faults_of

if TYPE_CHECKING:
    from evomagentic.core.settings import Settings

Flags = dict[str, Any]
"""The settings that were given on the command line."""
Command = Callable[..., int]

Limit = Annotated[int, typer.Option(min=1, metavar="N", help="The most to show.")]

Workers = Annotated[
    int | None, typer.Option(min=1, max=256, metavar="N", help="Runs at once. Default: 1, or the cluster's threads.")
]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", envvar="EVOMAGENTIC_SCHEDULER", help="Send the runs to a Dask cluster.")
]
Budget = Annotated[int | None, typer.Option(min=1, metavar="TOKENS", help="No task starts once so many are spent.")]
SAFEGUARDS = ("approve", "web_deny", "ask", "review")

_MANY = list[str]

# A setting's name: its flag, type, placeholder and help.
_HOME = {
    "home": ("--home", Path, "DIR", "The folder that holds runs. Default: your user data folder."),
    "database": ("--database", str, "URL", "Keep runs and learning in PostgreSQL, which machines can share."),
    "chroma_url": ("--chroma-url", str, "URL", "Keep the search index on a Chroma server."),
}
_STORE = {
    **_HOME,
    "namespace": ("--namespace", str, "NAME", "Keeps runs apart from those of other namespaces."),
    "subject": ("--subject", str, "NAME", "Whom the runs are for, such as a customer."),
}
_RULE = {"policy_rule": ("--policy-rule", str, "guarded|plain", "How the policy learns. Default: guarded.")}
_TEAM = {
    "model": ("--model", str, "SPEC", "local (default), local:small, local:<file>.gguf, or provider:model."),
    "base_url": ("--base-url", str, "URL", "The model's server, such as any OpenAI-compatible one."),
    "role_models": ("--role-model", _MANY, "ROLE=SPEC", "Another model for the manager or an agent."),
    "temperature": ("--temperature", float, "T", "Default: 0 for local, else the model's own."),
    "reply_tokens": ("--reply-tokens", int, "N", "The longest reply, thinking included."),
    "context_size": ("--context-size", int, "N", "The context window for local and Ollama."),
    "tool_calls": ("--tool-calls", str, "auto|text", "With text, native tool calls are never used."),
    "prices": ("--prices", str, "IN,OUT", "Dollars for a million tokens, where none are published."),
    "retries": ("--retries", int, "N", "Retries after a rate limit or an outage. Default: 5."),
    "requests_per_minute": ("--requests-per-minute", float, "N", "A limit for each model, shared by all workers."),
    "learn": ("--learn", str, "LIST", "auto (default), none, all, or a list of memory,skills,policy,graph."),
    "frozen": ("--frozen", bool, None, "Use what was learned, and change none of it."),
    "explore": ("--explore", float, "SHARE", "The most choices that may be trials, from 0 to 1. Default: 0.3."),
    **_RULE,
    "teacher": ("--teacher", str, "SPEC", "A stronger model to write skills and corrections with."),
    "cheap_model": ("--cheap-model", str, "SPEC", "A cheaper model for the requests that it is good enough for."),
    "max_error": ("--max-error", float, "SHARE", "How often the policy may do worse than the model, such as 0.02."),
    "read_only": ("--read-only", _MANY, "TOOL", "Declare that this tool changes nothing."),
    "trust_skills": ("--trust-skills", bool, None, "Let skills that call your tools serve without approval."),
    "encoding": ("--encoding", str, "NAME", "The encoding of text files that are not in Unicode, such as cp1250."),
    "max_rounds": ("--max-rounds", int, "N", "The most turns that agents may take. Default: 10."),
    "max_replans": ("--max-replans", int, "N", "The most new plans. Default: 2."),
    "max_tokens": ("--max-tokens", int, "N", "A run's budget of tokens."),
    "max_cost": ("--max-cost", float, "USD", "A run's budget of dollars."),
    "timeout": ("--timeout", float, "SECONDS", "A run's budget of time."),
    "sandbox": ("--sandbox", str, "KIND", "auto (default), bubblewrap, docker, podman, monty, or none: unprotected."),
    "web": ("--web", bool, None, "Let agents search, read pages and drive a browser."),
    "web_allow": ("--web-allow", _MANY, "HOST", "Reach only these hosts or networks, even private ones."),
    "web_deny": ("--web-deny", _MANY, "HOST", "Never reach these."),
    "ask": ("--ask", bool, None, "Let the team ask you questions, and for help when it keeps stalling."),
    "team": (
        "--team",
        str,
        "auto|always|full",
        "With always, the team takes every task. With full, all eight agents are on offer and both ledgers are filled.",
    ),
    "review": ("--review", bool, None, "See and change each plan first. It implies --ask."),
    "approve": ("--approve", _MANY, "TOOL", "Approve each call of this tool or agent."),
    "mcp": ("--mcp", Path, "FILE", "Use the tools of the servers in an mcpServers file."),
    "agents": ("--agent", _MANY, "FILE.py:NAME", "Add an Agent of your own. Also module:name."),
    "tools": ("--tool", _MANY, "FILE.py:NAME", "Add a LangChain tool. Also module:name."),
    "learners": ("--learner", _MANY, "FILE.py:NAME", "Add a Learner of your own. Also module:name."),
    "drop_agents": ("--drop-agent", _MANY, "NAME", "Do not offer the manager this built-in agent."),
}
OUTPUT = {"json_output": ("--json", bool, None, "Print JSON on stdout.")}

STORE = _STORE | OUTPUT
HOME = _HOME | OUTPUT
NAMESPACE = {name: row for name, row in STORE.items() if name != "subject"}
POLICY = _RULE | NAMESPACE
SANDBOX = {"sandbox": _TEAM["sandbox"]}
ALL = _TEAM | _STORE | OUTPUT


def with_flags(table: dict[str, Any]) -> Callable[[Command], Callable[..., None]]:
    """Add a table's flags to a command, which gets them as `flags` and returns its exit code."""

    def decorate(command: Command) -> Callable[..., None]:
        @functools.wraps(command)
        def wrapper(**values: Any) -> None:
            given = {name: values.pop(name) for name in table}
            flags = {name: value for name, value in given.items() if value not in (None, [], ())}
            raise typer.Exit(command(flags=flags, **values))

        own = [parameter for name, parameter in inspect.signature(command).parameters.items() if name != "flags"]
        parameters = [*own, *(_parameter(name, *row) for name, row in table.items())]
        wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return wrapper

    return decorate


@functools.cache
def _parameter(name: str, flag: str, kind: Any, metavar: str | None, text: str) -> inspect.Parameter:
    option = typer.Option(flag, metavar=metavar, help=text, envvar="EVOMAGENTIC_JSON" if flag == "--json" else None)
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind | None, option]
    )


def settings_from(flags: Flags) -> "Settings":
    from pydantic import ValidationError

    from evomagentic.core.settings import Settings
    from evomagentic.core.text import stated_encoding

    try:
        settings = Settings(**flags)
    except ValidationError as error:
        raise InputError(
            f"A setting is not valid: {faults_of(error)}. Check its flag, EVOMAGENTIC_* variable and evomagentic.toml."
        ) from error
    stated_encoding.set(settings.encoding)
    return settings


def for_resume(flags: Flags, settings: "Settings", expect: str | None) -> dict[str, Any]:
    """What is stored with a run. An address with a password or a query in it may hold a secret, and is left out."""
    kept = {name: value for name, value in flags.items() if name not in HOME}
    if any(mark in kept.get("base_url", "") for mark in "@?"):
        del kept["base_url"]
    for name in {"agents", "tools", "learners"} & kept.keys():
        kept[name] = [str(Path(path).absolute()) if ".py:" in path else path for path in kept[name]]
    # Wherever a safeguard came from, it holds in the process that resumes the run.
    kept |= {name: value for name in (*SAFEGUARDS, "web_allow") if (value := getattr(settings, name))}
    kept |= {"mcp": str(Path(kept["mcp"]).expanduser().absolute())} if "mcp" in kept else {}
    return {"flags": kept, "own_server": bool(settings.base_url), "expect": expect}

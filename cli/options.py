"""The arguments and options that several commands share, and the flags that stand for settings."""

import os
from pathlib import Path
from typing import Annotated, Any

from pydantic import ValidationError
from typer import Argument, Option

from evomagentic.core.errors import InputError, faults_of
from evomagentic.core.settings import Settings
from evomagentic.core.text import stated_encoding

RunId = Annotated[str, Argument(metavar="RUN", help="`last`, a run's id, or the start of it.")]
SkillName = Annotated[str, Argument(metavar="NAME", help="A skill's name.")]
Limit = Annotated[int, Option(min=1, metavar="N", help="The most to show.")]

Files = Annotated[list[Path] | None, Option(metavar="PATH...", help="Attach files. They are never changed.")]
More = Annotated[list[str] | None, Argument(hidden=True)]
"""Words that the parser leaves over: the second and later paths after `--file`, and the run after `--continue`."""
Out = Annotated[Path | None, Option(metavar="DIR", help="The folder for output files. Default: the current one.")]
Workspace = Annotated[Path | None, Option(metavar="DIR", help="A folder that the agents may change.")]
Continue = Annotated[bool, Option("--continue", help="Follow up on the last run, or on the one whose id comes next.")]

Workers = Annotated[
    int | None, Option(min=1, max=256, metavar="N", help="Runs at once. Default: 1, or the cluster's threads.")
]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", envvar="EVOMAGENTIC_SCHEDULER", help="Send the runs to a Dask cluster.")
]
Budget = Annotated[int | None, Option(min=1, metavar="TOKENS", help="No task starts once this many are spent.")]
Data = Annotated[Path | None, Option(metavar="PATH", help="The benchmark's files. Default: from Hugging Face.")]
TaskCount = Annotated[int | None, Option("-n", min=1, metavar="N", help="How many tasks. Default: all.")]

Flags = dict[str, Any]
"""The settings that were given on the command line, by name."""

_MANY = list[str]

# For each setting: its flag, type, placeholder and help.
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
    "explore": ("--explore", float, "SHARE", "The highest chance that a learner explores, from 0 to 1. Default: 0.3."),
    "policy_rule": ("--policy-rule", str, "guarded|plain", "How the policy learns. Default: guarded."),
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
ALL = _TEAM | _STORE | {"json_output": ("--json", bool, None, "Print JSON on stdout.")}

HOME = (*_HOME, "json_output")
NAMESPACE = (*_HOME, "namespace", "json_output")
STORE = (*_STORE, "json_output")


def settings_from(flags: Flags) -> Settings:
    try:
        settings = Settings(**flags)
    except ValidationError as error:
        raise InputError(
            f"A setting is not valid: {faults_of(error)}. Check its flag, EVOMAGENTIC_* variable and evomagentic.toml."
        ) from error
    stated_encoding.set(settings.encoding)
    return settings


def split_files(words: list[str], files: list[Path] | None, what: str) -> tuple[str, list[Path]]:
    """Tell a command's one argument, such as its task, from the paths among `words`. Return it and all the files."""
    if len(words) > 1 and not files:
        raise InputError(f"There is one {what}, and {len(words)} were given. Put it in quotes, and files after --file.")
    unknown = [word for word in words if not path_exists(word)]
    own = max(unknown, key=lambda word: " " in word or not Path(word).suffix, default=words[0])
    place = words.index(own)
    return own, attachable([*(files or []), *map(Path, words[:place] + words[place + 1 :])])


def attachable(files: list[Path]) -> list[Path]:
    """Return the files, or refuse the first that does not exist."""
    if missing := [path for path in files if not path_exists(path)]:
        raise InputError(f"There is no file {missing[0]} to attach.")
    return files


def path_exists(word: str | Path) -> bool:
    return os.path.exists(os.path.expanduser(word))  # noqa: PTH110, PTH111 - pathlib raises on a long task or ~nobody

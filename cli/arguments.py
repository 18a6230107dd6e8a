"""Read what people type: `last` for a run's id, and several paths after one `--file`."""

import os
import re
import shlex
from pathlib import Path

from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.runs import StoredRun
from evomagentic.cli.options import SAFEGUARDS, Flags, settings_from
from evomagentic.core.clipping import one_line
from evomagentic.core.config_files import OPERATOR_ONLY, working_folder_config
from evomagentic.core.errors import InputError
from evomagentic.core.settings import Settings
from evomagentic.learning.recording import store_queued

LAST = "last"


def find_run(home: Home, settings: Settings, flags: Flags, name: str) -> StoredRun:
    store_queued(home)
    if name.lower() == LAST:
        return home.runs.last(settings.namespace, settings.subject)
    return home.runs.find(name, flags.get("namespace"))


def inherited(flags: Flags, run: StoredRun) -> tuple[Flags, Settings]:
    """A run's own flags, under those that are given now."""
    settings = settings_from(flags)
    earlier = run.options.get("flags", {})
    if "model" in flags and flags["model"].partition(":")[0] != earlier.get("model", "").partition(":")[0]:
        earlier.pop("base_url", None)
    named = "home" in flags or os.environ.get("EVOMAGENTIC_HOME")
    if not named and "home" in working_folder_config(Settings.model_fields):
        # That home came with the working folder, so its runs are trusted no more than its config file.
        earlier = {name: value for name, value in earlier.items() if name not in OPERATOR_ONLY - set(SAFEGUARDS)}
    owner = {"namespace": run.namespace, "subject": run.subject}
    merged = {**earlier, **flags}
    merged |= {name: value for name, value in owner.items() if name in merged or value != getattr(settings, name)}
    for name in {"approve", "web_deny"} & earlier.keys():
        merged[name] = list(dict.fromkeys([*earlier[name], *getattr(settings, name)]))
    settings = settings_from(merged)
    if run.options.get("own_server") and not settings.base_url and "model" not in flags:
        raise InputError(f"Run {run.id} used a server whose address was not stored. Give --base-url again.")
    return merged, settings


def named(run: StoredRun) -> str:
    """A run as its user knows it: by its request."""
    return f'"{one_line(run.task.text, 60)}"'


def command_line(words: str, flags: Flags) -> str:
    """A command to suggest, which finds the same home and namespace as the one at work."""
    places = [
        f" --{name} {shlex.quote(str(flags[name]))}" for name in ("home", "namespace", "subject") if flags.get(name)
    ]
    return f"evomagentic {words}{''.join(places)}" + " --database URL" * ("database" in flags)


def without_run(words: list[str], keep: int) -> tuple[str, list[str]]:
    """The run that follows `--continue`, and the other words, of which the command needs `keep`."""
    ids = (word for word in words if re.fullmatch(f"{LAST}|[0-9a-f]{{3,20}}", word) and not _exists(word))
    if len(words) <= keep or (found := next(ids, None)) is None:
        return LAST, words
    return found, [*words[: words.index(found)], *words[words.index(found) + 1 :]]


def with_more_files(words: list[str], files: list[Path], what: str) -> tuple[str, list[Path]]:
    """The command's one argument, and all the files. The parser takes the later paths after `--file` for arguments."""
    if len(words) > 1 and not files:
        raise InputError(f"There is one {what}, and {len(words)} were given. Put it in quotes, and files after --file.")
    unknown = [word for word in words if not _exists(word)]
    own = max(unknown, key=lambda word: " " in word or not Path(word).suffix, default=words[0])
    place = words.index(own)
    return own, [*files, *map(Path, words[:place] + words[place + 1 :])]


def check_attachments(files: list[Path]) -> None:
    if missing := [path for path in files if not _exists(str(path))]:
        raise InputError(f"There is no file {missing[0]} to attach.")


def _exists(word: str) -> bool:
    return os.path.exists(os.path.expanduser(word))  # noqa: PTH110, PTH111 (they never raise, as on a long task)

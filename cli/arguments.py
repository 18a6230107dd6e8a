"""Read what people type: `last` for a run's id, and several paths after one `--file`."""

import os
import re
import shlex
from pathlib import Path

from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.runs import StoredRun
from evomagentic.cli.options import Flags
from evomagentic.core.clipping import one_line
from evomagentic.core.errors import InputError
from evomagentic.core.settings import Settings
from evomagentic.learning.recording import store_queued

LAST = "last"


def find_run(home: Home, settings: Settings, flags: Flags, name: str) -> StoredRun:
    store_queued(home)
    if name.lower() == LAST:
        return home.runs.last(settings.namespace, settings.subject)
    return home.runs.find(name, flags.get("namespace"))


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

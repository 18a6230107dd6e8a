"""`runs diff`, `runs undo` and `runs apply`."""

import difflib
import sys
from pathlib import Path

from evomagentic.backends.changes import Changes
from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.runs import StoredRun
from evomagentic.cli import delivery
from evomagentic.cli.arguments import command_line, find_run, named
from evomagentic.cli.options import Flags, settings_from
from evomagentic.cli.terminal import coloured_diff, count, note, out, write_json
from evomagentic.core.clipping import storable
from evomagentic.core.errors import InputError
from evomagentic.core.result import FINAL
from evomagentic.core.text import text_of
from evomagentic.core.workspace import Workspace

DRY_RUN, ORIGIN, APPLIED = "dry_run", "origin", "applied"
"""Keys in a dry run's options. The second has the workspace that it had a copy of."""
_MOST_ROWS = 5000


def patch_of(home: Home, run: StoredRun) -> bytes:
    """In git's form for a workspace. Of a made file that is not text, it compares what the two hold."""
    home.folders.fetch(run.id)
    if run.task.workspace:
        patch = home.folder(run.id) / "changes" / "changes.patch"
        return patch.read_bytes() if patch.exists() else run.result.diff.encode()
    replaced = {one.name: one.kept for one in delivery.saved_files(run)}
    lines: list[str] = []
    for name, path in delivery.made_files(home, run).items():
        before = replaced.get(name) if name in replaced or "out" not in run.options else Path(run.options["out"], name)
        label = f"a/{name}" if before and before.is_file() else "/dev/null"
        lines += difflib.unified_diff(_lines(name, before), _lines(name, path), label, f"b/{name}", lineterm="")
    return "".join(f"{line}\n" for line in lines).encode(errors="replace")


def _lines(name: str, path: Path | None) -> list[str]:
    from evomagentic.skills.made_files import contents_of, in_words

    if path is None or not path.is_file():
        return []
    if (text := text_of(data := path.read_bytes())) is not None:
        return text.splitlines()
    contents = contents_of(name, data)
    return [*in_words(name, contents, _MOST_ROWS).splitlines(), *[f"  {len(data):,} bytes"] * bool(contents.digest)]


def write_patch(patch: bytes) -> None:
    """A program that reads the output gets its bytes, since the files may be in any encoding."""
    if sys.stdout.isatty():
        out.print(coloured_diff(patch.decode(errors="replace").removesuffix("\n")), soft_wrap=True)
    elif buffer := getattr(sys.stdout, "buffer", None):
        sys.stdout.flush()
        buffer.write(patch)
    else:
        sys.stdout.write(patch.decode(errors="replace"))


def show_diff(flags: Flags, run_id: str) -> int:
    home = Home.of(settings := settings_from(flags))
    patch = patch_of(home, run := _finished(find_run(home, settings, flags, run_id)))
    if settings.json_output:
        write_json({"run_id": run.id, "diff": storable(patch.decode(errors="replace"))})
    elif patch:
        write_patch(patch)
    else:
        note(f"The run {named(run)} changed no file.")
    return 0


def undo_run(flags: Flags, run_id: str) -> int:
    home = Home.of(settings := settings_from(flags))
    run = _finished(find_run(home, settings, flags, run_id))
    if run.task.workspace:
        names = _changes(home, run).undo() if run.result.diff else []
        home.runs.save_options(run.id, {**run.options, APPLIED: False})
    else:
        names = delivery.take_back(home, run)
    if settings.json_output:
        write_json({"run_id": run.id, "undone": names})
    if not names:
        note(f"The run {named(run)} has no changes in place, so there is nothing to undo.")
        return 0
    note(f"Undid the run {named(run)}, in {_listed(names)}")
    note(f"To make its changes again: {command_line(f'runs apply {run.id}', flags)}", "dim")
    return 0


def apply_run(flags: Flags, run_id: str) -> int:
    home = Home.of(settings := settings_from(flags))
    run = _finished(find_run(home, settings, flags, run_id))
    if run.task.workspace:
        names = _changes(home, run).apply() if run.result.diff else []
        home.runs.save_options(run.id, {**run.options, APPLIED: True})
        note(f"Applied the run {named(run)}, in {_listed(names)}" if names else "There is nothing left to apply.")
    elif not (names := delivery.deliver(home, run, Path(run.options.get("out") or Path.cwd()))):
        note(f"The run {named(run)} made no file.")
    if settings.json_output:
        write_json({"run_id": run.id, "applied": names})
    return 0


def _finished(run: StoredRun) -> StoredRun:
    if run.status not in FINAL:
        raise InputError(f"The run {named(run)} has not finished. Resume it first: evomagentic resume {run.id}")
    return run


def _changes(home: Home, run: StoredRun) -> Changes:
    root = Path(run.options.get(ORIGIN) or run.task.workspace or "")
    if not root.is_dir():
        raise InputError(f"The run's workspace, {root}, is no longer there.")
    home.folders.fetch(run.id)
    return Changes(Workspace(root=root), home.folder(run.id) / "changes")


def _listed(names: list[str]) -> str:
    return f"{count(len(names), 'file')}: {', '.join(names[:10])}{', ...' * (len(names) > 10)}"

"""Reads the files of tasks that `batch` and evaluations take."""

import hashlib
import os
import re
from dataclasses import dataclass
from itertools import count
from pathlib import Path, PureWindowsPath

from evomagentic.backends.files import sheets
from evomagentic.backends.files.task_records import TaskRecord, delimited_records, json_records, sheet_records
from evomagentic.backends.files.text import binary_kind, decode, unfenced
from evomagentic.core.errors import InputError
from evomagentic.core.task import Task, check_sizes
from evomagentic.core.text import encoding_of, normalise_newlines

LARGEST, MOST_LINES = 200_000_000, 2_000_000

_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")


@dataclass(frozen=True)
class TaskRow:
    """A row that can be run. `line` is where it starts, or its row number in a sheet."""

    id: str
    task: Task
    expected: str | None
    line: int
    subject: str | None = None


@dataclass(frozen=True)
class BadRow:
    """A row that cannot be run, and why."""

    id: str
    line: int
    problem: str


def read_tasks(path: Path) -> list[TaskRow | BadRow]:
    """Every row of a task file, in order and each with an id of its own. Raises InputError if the file is unusable."""
    try:
        records = _records(path)
    except FileNotFoundError as error:
        raise InputError(f"The task file {path} does not exist. Check the path.") from error
    except OSError as error:
        raise InputError(f"Cannot read the task file {path}: {error.strerror}. Name a readable file.") from error
    except InputError as error:
        raise InputError(f"Cannot use the task file {path}: {error}") from error
    if not records:
        raise InputError(f"The task file {path} is empty of tasks. Add a row for each task under a 'task' column.")
    taken = {_stated_id(record) for record in records}
    first_lines: dict[str, int] = {}
    rows: list[TaskRow | BadRow] = []
    for record in records:
        stated = _stated_id(record)
        if stated in first_lines:
            problem = f"The id {stated!r} is already used on line {first_lines[stated]}. Give each row its own id."
            rows.append(BadRow(_claim(f"{stated}-line-{record.line}", taken), record.line, problem))
            continue
        if stated:
            first_lines[stated] = record.line
        rows.append(_row(stated or _claim(_derived_id(record), taken), record, path.absolute().parent))
    return rows


def _records(path: Path) -> list[TaskRecord]:
    with path.open("rb") as file:
        data, suffix = file.read(LARGEST + 1), path.suffix.lower()
    if len(data) > LARGEST:
        raise InputError(
            f"it is over the limit of {LARGEST // 10**6} MB. Split it, or attach the tasks' data as files."
        )
    if sheets.is_workbook(data):
        found = sheets.read_sheets(data, "it", max_rows=MOST_LINES, fill_merged="all")
        if any(sheet.cut for sheet in found):
            raise InputError(f"it is over the limit of {MOST_LINES:,} rows. Split it.")
        return sheet_records(found)
    # Fixed-width exports pad with NULs, which otherwise mark data as binary or as UTF-16.
    is_stray = data.count(b"\0") < len(data) / 5 and not data.startswith((b"\xff\xfe", b"\xfe\xff"))
    if (is_stray or not encoding_of(data)) and not encoding_of(data := data.replace(b"\0", b"")):
        raise InputError(f"it is {binary_kind(data)}. Save it as xlsx, CSV, TSV, JSON or JSON Lines.")
    text = decode(data).replace("\0", "")
    if max(text.count("\n"), text.count("\r"), text.count("},") * text[:100].lstrip().startswith("[")) > MOST_LINES:
        raise InputError(f"it is over the limit of {MOST_LINES:,} lines or records. Split it.")
    text = unfenced(text)
    if not text.strip():
        return []
    if suffix in _JSON_SUFFIXES or re.match(r'\s*(\[\s*)?\{\s*"', text):
        return json_records(text)
    return delimited_records(text)


def _row(row_id: str, record: TaskRecord, folder: Path) -> TaskRow | BadRow:
    if record.problem:
        return BadRow(row_id, record.line, record.problem)
    try:
        _text(record, "id")
        text, workspace = _text(record, "task"), _text(record, "workspace")
        if text is None:
            raise InputError("The task is empty. Fill it in, or remove the row.")
        task = Task(
            text=text,
            files=tuple(dict.fromkeys(_located(name, folder, "file") for name in _file_names(record))),
            workspace=_workspace(workspace, folder) if workspace else None,
            check=_text(record, "check"),
            type=_text(record, "type"),
        )
        check_sizes(task.text, task.type)
        return TaskRow(row_id, task, _text(record, "expected"), record.line, _text(record, "subject"))
    except InputError as error:
        return BadRow(row_id, record.line, str(error))


def _text(record: TaskRecord, column: str) -> str | None:
    value = record.values.get(column)
    if value is None:
        return None
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, sheets.Unevaluated):
        raise InputError(f"The {column} cell holds {value} and no value. Recalculate and save, or type the value in.")
    if not isinstance(value, str):
        raise InputError(f"The {column} is a list or an object. Give it as text or a number.")
    if re.search(r"[\ud800-\udfff]", value):
        raise InputError(f"The {column} holds half of a Unicode character. Remove or complete the \\u escape.")
    if column not in ("files", "workspace"):
        # Text pasted from the web has no-break spaces, which would break a command or an answer's match.
        value = value.replace("\xa0", " ")
    return normalise_newlines(value).replace("\0", "").strip() or None


def _file_names(record: TaskRecord) -> list[str]:
    names = record.values.get("files")
    if not isinstance(names, list):
        names = re.split(r"[;\n]", _text(record, "files") or "")
    if not all(isinstance(name, str) for name in names):
        raise InputError('The files are not all paths. Give them as ["a.csv", "b.csv"].')
    # "Copy as path" on Windows puts quotes around a path.
    return [cleaned for name in names if (cleaned := name.strip().strip('"'))]


def _located(name: str, folder: Path, kind: str) -> Path:
    # The os.path functions, unlike Path's, do not raise on an unknown user or an over-long name.
    for spelling in (name, name.replace("\\", "/")):
        path = folder / os.path.expanduser(spelling)  # noqa: PTH111
        if os.path.exists(path):  # noqa: PTH110
            return path.resolve()
    advice = " Separate several files with ';'." if kind == "file" and "," in name else ""
    raise InputError(f"The {kind} {name!r} does not exist. Paths are relative to the task file.{advice}")


def _workspace(name: str, folder: Path) -> Path:
    path = _located(name, folder, "workspace")
    if not path.is_dir():
        raise InputError(f"The workspace {name!r} is not a folder. Name a folder, or move it to the files column.")
    return path


def _stated_id(record: TaskRecord) -> str:
    try:
        return _text(record, "id") or ""
    except InputError:
        return ""  # `_row` reports it.


def _derived_id(record: TaskRecord) -> str:
    try:
        text, names, subject = _text(record, "task"), _file_names(record), _text(record, "subject")
    except InputError:
        text, names, subject = None, [], None  # `_row` reports it.
    if text is None or record.problem:
        return f"line-{record.line}"
    parts = [text, *(PureWindowsPath(name).as_posix() for name in names), *filter(None, [subject])]
    return hashlib.sha256("\0".join(parts).encode(errors="backslashreplace")).hexdigest()[:10]


def _claim(wanted: str, taken: set[str]) -> str:
    free = next(name for n in count(1) if (name := f"{wanted}-{n}" if n > 1 else wanted) not in taken)
    taken.add(free)
    return free

"""Reads the files of tasks that `batch` and evaluations take."""

import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, count, islice
from pathlib import Path, PureWindowsPath

from evomagentic.backends.files import sheets
from evomagentic.backends.files.delimited import BrokenRow
from evomagentic.backends.files.json_records import JsonObject, json_records
from evomagentic.backends.files.rows import find_header, heading_key, is_filled
from evomagentic.backends.files.tables import read_cells
from evomagentic.backends.files.text import binary_kind, decode, unfenced
from evomagentic.core.errors import InputError
from evomagentic.core.task import Task, check_sizes
from evomagentic.core.text import encoding_of, normalise_newlines

LARGEST, MOST_LINES = 200_000_000, 2_000_000

_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_TASK_ALIASES = ("question", "prompt")
_COLUMNS = ("task", "id", "expected", "check", "files", "type", "workspace", "subject")
_HEADINGS = frozenset({*_COLUMNS, *_TASK_ALIASES})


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


@dataclass(frozen=True)
class _Record:
    """One row of a task file, before its values are checked."""

    line: int
    values: dict[str, object] = field(default_factory=dict)
    problem: str | None = None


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


def _records(path: Path) -> list[_Record]:
    with path.open("rb") as file:
        data = file.read(LARGEST + 1)
    if len(data) > LARGEST:
        raise InputError(f"it is over the limit of {LARGEST // 10**6} MB. Split it, or attach the tasks' data.")
    if sheets.is_workbook(data):
        return _from_table(data)
    # Fixed-width exports pad with NULs, which otherwise mark data as binary or as UTF-16.
    is_stray = data.count(b"\0") < len(data) / 5 and not data.startswith((b"\xff\xfe", b"\xfe\xff"))
    if (is_stray or not encoding_of(data)) and not encoding_of(data := data.replace(b"\0", b"")):
        raise InputError(f"it is {binary_kind(data)}. Save it as xlsx, CSV, TSV, JSON or JSON Lines.")
    text = unfenced(decode(data).replace("\0", ""))
    if max(text.count("\n"), text.count("},") * text[:100].lstrip().startswith("[")) > MOST_LINES:
        raise InputError(f"it is over the limit of {MOST_LINES:,} lines or records. Split it.")
    is_json = path.suffix.lower() in _JSON_SUFFIXES or re.match(r'\s*(\[\s*)?\{\s*"', text)
    return _from_json(text) if is_json else _from_table(text.encode())


def _from_table(data: bytes) -> list[_Record]:
    """Return the records of the one sheet that has a task column. Cells stay untyped, so that `007` is not 7."""
    found, headers = {}, []
    for sheet in read_cells(data, "it", MOST_LINES + 2, _HEADINGS):
        if sheet.cut:
            raise InputError(f"it is over the limit of {MOST_LINES:,} rows. Split it.")
        if (start := find_header(sheet.rows, _HEADINGS)) is not None:
            headers.append(sheet.rows[start])
            if _names_a_task(sheet.rows[start]) and (records := list(_sheet_records(sheet, start))):
                found[sheet.name] = records
    _require_task_column(headers)
    if len(found) > 1:
        raise InputError(f"the sheets {' and '.join(map(repr, found))} each have tasks. Hide or remove all but one.")
    return next(iter(found.values()), [])


def _sheet_records(sheet: sheets.Sheet, start: int) -> Iterator[_Record]:
    header, is_text = sorted(map(heading_key, sheet.rows[start])), sheet.encoding is not None
    lines = accumulate((1 + is_text * "".join(row).count("\n") for row in sheet.rows), initial=1)
    columns: dict[str, int] = {}
    for line, row in islice(zip(lines, sheet.rows, strict=False), start, None):
        if isinstance(row, BrokenRow):
            yield _Record(line, problem='A quote is not closed. Close it, and write a quote inside a cell as "".')
        elif len(row) == len(header) and sorted(map(heading_key, row)) == header:
            try:  # Files that were joined together repeat the header, perhaps in another order.
                columns = _known_columns(row)
            except InputError as error:
                raise InputError(f"line {line}: {error}") from error
        elif is_text and is_filled(row[len(header) :]):  # In a workbook, a cell beyond the header is only a note.
            advice = "Put double quotes around a cell that contains the separator."
            yield _Record(line, problem=f"The row has {len(row)} cells and the header {len(header)}. {advice}")
        elif is_filled(row[: len(header)]):
            yield _Record(line, {name: row[at] for name, at in columns.items() if at < len(row)})


def _from_json(text: str) -> list[_Record]:
    found = list(json_records(text))
    keys = [[key for key, _ in value] for _, value in found if isinstance(value, JsonObject)]
    if found and not any(map(_names_a_task, keys)):
        for line, value in found:
            if isinstance(value, InputError):
                raise InputError(f"line {line}: {value}")
        _require_task_column(keys)
        raise InputError('it holds no JSON objects. Write each task as {"task": "..."}.')
    return [_json_record(line, value) for line, value in found]


def _json_record(line: int, value: object) -> _Record:
    if isinstance(value, InputError):
        return _Record(line, problem=str(value))
    if not isinstance(value, JsonObject):
        return _Record(line, problem='This is not a JSON object. Write it as {"task": "..."}.')
    try:
        columns = _known_columns([key for key, _ in value])
    except InputError as error:
        return _Record(line, problem=str(error))
    return _Record(line, {name: value[position][1] for name, position in columns.items()})


def _names_a_task(headings: Sequence[str]) -> bool:
    return any(heading_key(heading) in ("task", *_TASK_ALIASES) for heading in headings)


def _require_task_column(headers: Sequence[Sequence[str]]) -> None:
    if headers and not any(map(_names_a_task, headers)):
        found = ", ".join([repr(heading[:30]) for heading in headers[0] if heading.strip()][:10]) or "nothing"
        raise InputError(f"there is no task column (found {found}). Name the column that holds the tasks 'task'.")


def _known_columns(headings: Sequence[str]) -> dict[str, int]:
    """Return the position of each known column. Raises InputError when two headings compete for one."""
    names = [heading_key(heading) for heading in headings]
    if "task" not in names:
        names = ["task" if name in _TASK_ALIASES else name for name in names]
    for column in _COLUMNS:
        rivals = [repr(heading) for heading, name in zip(headings, names, strict=True) if name == column]
        if len(rivals) > 1:
            raise InputError(f"{' and '.join(rivals)} could both be the {column} column. Rename or remove one.")
    return {name: position for position, name in enumerate(names) if name in _COLUMNS}


def _row(row_id: str, record: _Record, folder: Path) -> TaskRow | BadRow:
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


def _text(record: _Record, column: str) -> str | None:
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


def _file_names(record: _Record) -> list[str]:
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


def _stated_id(record: _Record) -> str:
    try:
        return _text(record, "id") or ""
    except InputError:
        return ""  # `_row` reports it.


def _derived_id(record: _Record) -> str:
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

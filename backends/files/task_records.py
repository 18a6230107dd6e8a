"""Reads the rows of a task file from a table or from JSON, so that a broken row loses no other."""

import json
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from evomagentic.backends.files.delimited import UnclosedQuoteError, split_rows
from evomagentic.backends.files.sheets import Sheet
from evomagentic.core.errors import InputError

_TASK_ALIASES = ("question", "prompt")
_COLUMNS = ("task", "id", "expected", "check", "files", "type", "workspace", "subject")
_HEADER_WITHIN = 50
_SEPARATORS = r"[,;\t|]"
_ONE_CELL = re.compile(r"""(?: *"((?:[^"]++|"")*+)" *|(.*))(?:\n|\Z)""")
_COMMENT = r"(?:#|//)[^\n]*|/\*.*?\*/"
_BETWEEN = re.compile(rf"(?:[\s,\ufeff\x1a\x1e]|{_COMMENT})*+", re.DOTALL)
_STRING = r'"(?:[^"\\\n]++|\\.)*+"?'
_STRING_OR_SLACK = re.compile(rf"({_STRING})|,(?=\s*[}}\]])|(?<!\S)//[^\n]*")
_STRING_OR_BRACE = re.compile(rf"{_STRING}|[{{}}]")


@dataclass(frozen=True)
class TaskRecord:
    """One row of a task file, before its values are checked."""

    line: int
    values: dict[str, object] = field(default_factory=dict)
    problem: str | None = None


def delimited_records(text: str) -> list[TaskRecord]:
    """The records in a text of separated values. The header says what the separator is."""
    lines = text.split("\n")
    top = {number: re.split(_SEPARATORS, line) for number, line in enumerate(lines[:_HEADER_WITHIN])}
    if (start := _header(top)) is None:
        raise _no_task_column(next((row for row in top.values() if len(row) > 1), top[0]))
    broken: list[TaskRecord] = []
    while True:
        try:
            rows = _split("\n".join(lines[start:]), start + 1)
            return sorted(_records(rows) + broken, key=lambda record: record.line)
        except UnclosedQuoteError as error:
            problem = 'A quote is not closed. Close it, and write a quote inside a cell as "".'
            broken.append(TaskRecord(start + error.line, problem=problem))
            lines[start + error.line - 1] = ""
            if error.line == 1 or len(broken) > _HEADER_WITHIN:
                raise InputError(f"line {start + error.line}: {problem}") from error


def _split(text: str, line: int) -> dict[int, list[str]]:
    """The rows by the lines that they start on. With a single column, a comma in a task is only a comma."""
    if marks := re.findall(_SEPARATORS, text.partition("\n")[0]):
        rows = split_rows(text, "it", None, separator=max(marks, key=marks.count))[0]
    else:
        rows = [[quoted.replace('""', '"') or bare] for quoted, bare in _ONE_CELL.findall(text.rstrip("\x1a"))]
    numbered = {}
    for row in rows:
        numbered[line] = row
        line += 1 + "".join(row).count("\n")
    return numbered


def sheet_records(sheets: list[Sheet]) -> list[TaskRecord]:
    """The records in the one visible sheet that has a task column."""
    found, visible = {}, [sheet for sheet in sheets if sheet.rows and not sheet.hidden]
    for sheet in visible:
        if (start := _header(dict(enumerate(sheet.rows[:_HEADER_WITHIN])))) is not None:
            # Cells cannot slip sideways in a sheet, so one beyond the header is only a note.
            width = len(sheet.rows[start])
            found[sheet.name] = _records({n: row[:width] for n, row in enumerate(sheet.rows[start:], start + 1)})
    if visible and not found:
        raise _no_task_column(next(row for row in visible[0].rows if row))
    if len(filled := [name for name in found if found[name]]) > 1:
        names = " and ".join(map(repr, filled))
        raise InputError(f"the sheets {names} each have a task column. Hide or remove all but one.")
    return found[filled[0]] if filled else []


def _header(rows: dict[int, list[str]]) -> int | None:
    """The first row with the most known columns, if it has the tasks. Below it, a cell "question" is only a value."""
    known = {number: len({*map(_column_name, row)} & {*_COLUMNS, *_TASK_ALIASES}) for number, row in rows.items()}
    best = max(known, key=known.__getitem__)
    return best if _names_a_task(rows[best]) else None


def _records(rows: dict[int, list[str]]) -> list[TaskRecord]:
    """The first row is the header. Files that were joined together repeat it."""
    start, header = next(iter(rows.items()))
    try:
        columns = _known_columns(header)
    except InputError as error:
        raise InputError(f"line {start}: {error}") from error
    names, found = list(map(_column_name, header)), []
    for line, row in rows.items():
        if "".join(row[len(names) :]).strip():
            advice = "Put double quotes around a cell that contains the separator."
            found.append(
                TaskRecord(line, problem=f"The row has {len(row)} cells and the header {len(names)}. {advice}")
            )
        elif "".join(row).strip() and not (len(row) == len(names) and all(map(_is_named, row, names))):
            found.append(TaskRecord(line, {name: row[at] for name, at in columns.items() if at < len(row)}))
    return found


def _is_named(cell: str, name: str) -> bool:
    return _column_name(cell) == name


def _column_name(heading: str) -> str:
    """A heading without its case, spacing and decoration."""
    return re.sub(r'[\s\ufeff\u200b*:"]', "", unicodedata.normalize("NFKC", heading)).casefold()


def _names_a_task(headings: Iterable[str]) -> bool:
    """Whether one of the headings can be the task column."""
    return any(_column_name(heading) in ("task", *_TASK_ALIASES) for heading in headings)


def _known_columns(headings: Sequence[str]) -> dict[str, int]:
    """The position of each known column. Raises InputError when two headings compete for one."""
    names = [_column_name(heading) for heading in headings]
    if "task" not in names:
        names = ["task" if name in _TASK_ALIASES else name for name in names]
    for column in _COLUMNS:
        rivals = [repr(heading) for heading, name in zip(headings, names, strict=True) if name == column]
        if len(rivals) > 1:
            raise InputError(f"{' and '.join(rivals)} could both be the {column} column. Rename or remove one.")
    return {name: position for position, name in enumerate(names) if name in _COLUMNS}


def _no_task_column(headings: Iterable[str]) -> InputError:
    """The error for a file in which no column holds the tasks."""
    found = ", ".join([repr(heading[:30]) for heading in headings if heading.strip()][:10]) or "nothing"
    return InputError(f"there is no task column (found {found}). Name the column that holds the tasks 'task'.")


class _Object(tuple[tuple[str, object], ...]):
    """A JSON object as its pairs, since a dict would hide a repeated key."""


# Numbers stay as they were written, apart from the ".0" that exporters add to whole ones. NaN is how pandas says empty.
_DECODER = json.JSONDecoder(
    object_pairs_hook=_Object,
    parse_int=str,
    parse_float=lambda number: number.removesuffix(".0"),
    parse_constant=lambda name: None if name == "NaN" else name,
)


def json_records(text: str) -> list[TaskRecord]:
    """The records in a JSON text."""
    # Trailing commas and line comments come from editing by hand, and neither changes the meaning.
    found = list(_values(_STRING_OR_SLACK.sub(lambda match: match[1] or "", text)))
    objects = [value for _, value in found if isinstance(value, _Object)]
    if not any(_names_a_task(key for key, _ in value) for value in objects):
        for line, value in found:
            if isinstance(value, InputError):
                raise InputError(f"line {line}: {value}")
        if objects:
            raise _no_task_column(key for key, _ in objects[0])
        if found:
            raise InputError('it holds no JSON objects. Write each task as {"task": "..."}.')
    return [_record(line, value) for line, value in found]


def _values(text: str) -> Iterator[tuple[int, object]]:
    at, counted, line, in_array, first = 0, 0, 1, False, True
    while (at := _skip(text, at)) < len(text):
        line, counted = line + text.count("\n", counted, at), at
        if text[at] == ("]" if in_array else "[") and (in_array or first or text.startswith("{", _skip(text, at + 1))):
            at, in_array, first = at + 1, not in_array, False
            continue
        first = False
        try:
            value, at = _DECODER.raw_decode(text, at)
        except (json.JSONDecodeError, RecursionError) as error:
            cause = error.msg.removesuffix(" at") if isinstance(error, json.JSONDecodeError) else "Nested too deeply"
            value = InputError(f"This is not valid JSON ({cause}). Check its quotes, commas and brackets.")
            at = _next_record(text, at, in_array)
            in_array = in_array and at < len(text)
        yield line, value
    if in_array:
        yield line + text.count("\n", counted), InputError("The array is never closed. Check that the file is whole.")


def _skip(text: str, at: int) -> int:
    match = _BETWEEN.match(text, at)
    return match.end() if match else at


def _next_record(text: str, at: int, in_array: bool) -> int:
    # A record that spreads over lines is indented further than its first one, or goes on with a key or a bracket.
    indent = at - text.rfind("\n", 0, at) - 1
    next_line = re.compile(rf'\n[ \t]{{0,{indent}}}(?=[^\s"}}\]])').search(text, at)
    end = next_line.end() if next_line else len(text)
    depth = 0
    # In an array the next record may be on the same line.
    for token in _STRING_OR_BRACE.finditer(text, at, end) if in_array else ():
        depth += {"{": 1, "}": -1}.get(token[0], 0)
        if token[0] == "}" and depth == 0:
            return token.end()
    return end


def _record(line: int, value: object) -> TaskRecord:
    if isinstance(value, InputError):
        return TaskRecord(line, problem=str(value))
    if not isinstance(value, _Object):
        return TaskRecord(line, problem='This is not a JSON object. Write it as {"task": "..."}.')
    try:
        columns = _known_columns([key for key, _ in value])
    except InputError as error:
        return TaskRecord(line, problem=str(error))
    return TaskRecord(line, {name: value[position][1] for name, position in columns.items()})

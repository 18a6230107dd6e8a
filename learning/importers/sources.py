"""The JSON records of a file or a folder, one at a time, so that a broken one loses no other."""

import gzip
import io
import json
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

from evomagentic.backends.files.text import binary_kind
from evomagentic.core.errors import InputError, missing_extra
from evomagentic.core.text import encoding_of

LARGEST = 2 * 10**9
"""Bytes in one import, unpacked."""
LONGEST_RECORD = 100 * 10**6
"""Characters."""

_SUFFIXES = (".jsonl", ".ndjson", ".json", ".gz", ".parquet")
_SAMPLE = 2**20
_TOO_LARGE = f"over the limit of {LARGEST // 10**9} GB. Split it, and import the parts one after another"

Progress = Callable[[str, int, int | None], None]
"""Is told the stage of an import, how much of it is done, and how much there is if that is known."""


class Record(NamedTuple):
    place: str
    """Such as `line 7`."""
    value: Any
    """A ValueError if it is not JSON."""


def files_in(path: Path) -> list[Path]:
    """The file itself, or the files of traces in a folder and below it."""
    try:
        found = sorted(p for p in path.rglob("*") if p.suffix in _SUFFIXES and p.is_file()) if path.is_dir() else [path]
        size = sum(file.stat().st_size for file in found)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    if not found:
        raise InputError(f"{path} has no file that ends in {', '.join(_SUFFIXES)}.")
    if size > LARGEST:
        raise InputError(f"{path} is {_TOO_LARGE}.")
    return found


def chat_lines(files: list[Path], most: int) -> int:
    """A quick count, up to `most`, of the lines that seem to be whole conversations."""
    count = 0
    for file in filter(Path.is_file, files):
        with suppress(OSError), file.open("rb") as raw:
            for line in iter(partial(raw.readline, _SAMPLE), b""):
                count += line.startswith(b"{") and b'"messages"' in line and b'"run_type"' not in line
                if count == most:
                    return count
    return count


def records_in(files: list[Path], progress: Progress) -> Iterator[Record]:
    total, done = sum(file.stat().st_size for file in files), 0
    for file in files:
        try:
            with file.open("rb", buffering=_SAMPLE) as raw:
                for place, value in _records(raw):  # type: ignore[arg-type]
                    yield Record(f"{file.name}, {place}" if len(files) > 1 else place, value)
                    progress("Reading", done + raw.tell() if raw.seekable() else 0, total or None)
        except (OSError, InputError) as error:
            raise InputError(f"Cannot read {file}: {getattr(error, 'strerror', None) or error}.") from error
        done += file.stat().st_size


def _records(raw: io.BufferedReader) -> Iterator[Record]:
    if raw.peek(4).startswith(b"PAR1"):
        yield from _rows(raw)
        return
    data = io.BufferedReader(gzip.GzipFile(fileobj=raw), _SAMPLE) if raw.peek(2).startswith(b"\x1f\x8b") else raw
    try:
        sample = data.peek(_SAMPLE)
        if (encoding := encoding_of(sample) if sample else "utf-8") is None:
            raise InputError(f"it is {binary_kind(sample)}, not JSON")
        text = io.TextIOWrapper(data, encoding, errors="replace")
        yield from (record for number, chunk in _chunks(text) for record in _parsed(number, chunk))
    except (EOFError, zlib.error):
        yield Record("its end", ValueError("the gzip file is damaged or was cut short"))


def _chunks(text: IO[str]) -> Iterator[tuple[int, str]]:
    """Each record's first line number and its text. One that spreads over lines has its inner lines indented."""
    start, depth, size, read = 0, 0, 0, 0
    lines: list[str] = []
    for number, line in enumerate(iter(lambda: text.readline(LONGEST_RECORD + 1), ""), 1):
        if (read := read + len(line)) > LARGEST:
            raise InputError(f"it is {_TOO_LARGE}")
        if not (content := line.strip().strip("\ufeff\x1a")):
            continue
        indent = len(line) - len(line.lstrip())
        closes = bool(lines) and indent == depth and content[0] == ("]" if lines[0][0] == "[" else "}")
        is_whole = len(lines) == 1 and lines[0].endswith(("}", "},")) and content[0] == "{"
        if not (lines and (closes or (indent > depth and not is_whole))):
            yield from [(start, "".join(lines))] if lines else []
            start, depth, size, lines = number, indent, 0, []
            if content in ("[", "]") or content.startswith("```"):
                continue
        if (size := size + len(line)) > LONGEST_RECORD:
            raise InputError(
                f"the record at line {start} is over the limit of {LONGEST_RECORD // 10**6} MB. Write one trace a line"
            )
        lines.append(content)
    yield from [(start, "".join(lines))] if lines else []


def _parsed(number: int, chunk: str) -> Iterator[Record]:
    try:
        value = json.loads(chunk.removesuffix(","), parse_constant=lambda name: None)
    except (ValueError, RecursionError) as error:
        cause = error.msg.removesuffix(" at") if isinstance(error, json.JSONDecodeError) else "it is too deep or long"
        yield Record(f"line {number}", ValueError(f"it is not valid JSON ({cause})"))
        return
    if isinstance(value, dict) and isinstance(value.get("runs"), list):
        value = value["runs"]
    if isinstance(value, list) and not any(isinstance(item, dict) and "role" in item for item in value):
        yield from (Record(f"line {number}, item {place}", item) for place, item in enumerate(value, 1))
    else:
        yield Record(f"line {number}", value)


def _rows(raw: io.BufferedReader) -> Iterator[Record]:
    """Of a Parquet file, which is what LangSmith's bulk export writes."""
    try:
        import pyarrow.parquet
    except ImportError as error:
        raise missing_extra("A Parquet file", "eval") from error
    try:
        table = pyarrow.parquet.ParquetFile(raw)
        if sum(table.metadata.row_group(n).total_byte_size for n in range(table.num_row_groups)) > LARGEST:
            raise InputError(f"it is {_TOO_LARGE}")
        rows = (row for batch in table.iter_batches(200) for row in batch.to_pylist())
        yield from (Record(f"row {number}", row) for number, row in enumerate(rows, 1))
    except pyarrow.ArrowException as error:
        raise InputError(f"it is not a whole Parquet file ({error})") from error

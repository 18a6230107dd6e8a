"""The JSON records of a file or a folder, one at a time, so that a broken one loses no other."""

import gzip
import io
import json
import re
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
"""The most bytes in one import, unpacked."""
LONGEST_RECORD = 100 * 10**6
"""The most characters in one record."""

_SUFFIXES = (".jsonl", ".ndjson", ".json", ".gz", ".parquet")
_SAMPLE = 2**20
_TOO_LARGE = f"over the limit of {LARGEST // 10**9} GB. Split it, and import the parts one after another"
_LISTS = ("runs", "data", "traces", "spans", "conversations", "records")
"""An export may be one object that has its records under one of these keys."""
_DECODER = json.JSONDecoder(parse_constant=lambda name: None)
_BETWEEN_RECORDS = re.compile(r"(?:[\s,\]\ufeff\x1a\x1e]|```\w*)*")
_OPENING = re.compile(r"\[\s*(?=(?:\[\s*)?\{)")
_BRACKETS = re.compile(r'"(?:[^"\\\n]|\\.)*"|([\[{])|([\]}])')

Progress = Callable[[str, int, int | None], None]
"""A callback that takes the stage of an import, how much of it is done, and the total if that is known."""


class Record(NamedTuple):
    place: str
    """The record's position for messages, such as `line 7`."""
    value: Any
    """The parsed JSON, or a ValueError if it could not be parsed."""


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
                is_a_step = b'"run_type"' in line or b'"response"' in line
                count += line.startswith(b"{") and b'"messages"' in line and not is_a_step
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
        previous, item = 0, 0
        for line, value in _Values(io.TextIOWrapper(data, encoding, errors="replace")):
            for record in _unwrapped(value):
                previous, item = line, item + 1 if line == previous else 1
                yield Record(f"line {line}, item {item}" if item > 1 else f"line {line}", record)
    except (EOFError, zlib.error, gzip.BadGzipFile):
        yield Record("its end", ValueError("the gzip file is damaged or was cut short"))


def _unwrapped(value: Any) -> list[Any]:
    if isinstance(value, dict) and not value.keys() & {"messages", "traceID", "info"}:
        lists = (value[key] for key in _LISTS if isinstance(value.get(key), list))
        return next((items for items in lists if not any(map(_is_message, items[:1]))), [value])
    return [value]


def _is_message(item: Any) -> bool:
    is_langchains = isinstance(item, dict) and item.get("type") in ("system", "human", "ai", "constructor")
    return is_langchains or (isinstance(item, dict) and bool(item.keys() & {"role", "parts", "from"}))


class _Values:
    """Streams the JSON values in a text, each with its line number. A value that is not JSON comes as a ValueError.

    An array is split into its items, unless they are messages. Only a few values are in memory at a time.
    """

    def __init__(self, source: IO[str]) -> None:
        self._source, self._text, self._at, self._line, self._read = source, "", 0, 1, 0

    def __iter__(self) -> Iterator[tuple[int, Any]]:
        while True:
            if len(self._text) - self._at < _SAMPLE // 4:
                self._read_more()
            start = self._at
            self._move_to(_BETWEEN_RECORDS.match(self._text, start).end())  # type: ignore[union-attr]
            if self._at > start:
                continue
            if self._at == len(self._text):
                return
            if opening := _OPENING.match(self._text, start):
                offset = opening.end() - start
                if not _is_message(self._decode(offset)[0]):
                    self._move_to(self._at + offset)
                    continue
            value, end = self._decode()
            yield self._line, value
            self._skip_record() if end is None else self._move_to(end)

    def _decode(self, offset: int = 0) -> tuple[Any, int | None]:
        """Parse the next value. Return it and its end, or a ValueError and None if the end is not known."""
        while True:
            try:
                return _DECODER.raw_decode(self._text, self._at + offset)
            except json.JSONDecodeError as error:
                fault = ValueError(f"it is not valid JSON ({error.msg.removesuffix(' at')})")
                is_cut = error.pos > len(self._text) - 10 or error.msg.startswith("Unterminated")
            except (ValueError, RecursionError):
                fault, is_cut, depth = ValueError("it is nested too deeply, or has a number too long to read"), True, 0
                for match in _BRACKETS.finditer(self._text, self._at + offset):
                    if (depth := depth + bool(match[1]) - bool(match[2])) <= 0:
                        return fault, match.end()
            if len(self._text) - self._at > LONGEST_RECORD:
                return ValueError(f"it is over the limit of {LONGEST_RECORD // 10**6} MB. Write one trace a line"), None
            if not (is_cut and self._read_more()):
                return fault, None

    def _skip_record(self) -> None:
        """Go to the next line that starts something, and is not indented further than the broken record."""
        before = self._text[self._text.rfind("\n", 0, self._at) + 1 : self._at]
        following = re.compile(rf"\n[ \t]{{0,{len(before) - len(before.lstrip())}}}(?=[^\s\]}}])")
        while not (found := following.search(self._text, self._at)):
            self._move_to(max(self._at, len(self._text) - 100))
            if not self._read_more():
                return self._move_to(len(self._text))
        return self._move_to(found.end())

    def _move_to(self, place: int) -> None:
        self._line, self._at = self._line + self._text.count("\n", self._at, place), place

    def _read_more(self) -> bool:
        more = self._source.read(max(_SAMPLE, len(self._text) - self._at))
        self._read += len(more)
        if self._read > LARGEST:
            raise InputError(f"it is {_TOO_LARGE}")
        if more:
            kept = min(self._at, 100)  # Enough to tell how the line is indented.
            self._text, self._at = self._text[self._at - kept :] + more, kept
        return bool(more)


def _rows(raw: io.BufferedReader) -> Iterator[Record]:
    """Read the rows of a Parquet file, which is what LangSmith's bulk export writes."""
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

"""Read the records of a data file, whatever its container."""

import csv
import gzip
import io
import json
import zlib
from pathlib import Path
from typing import Any

from evomagentic.core.errors import InputError
from evomagentic.evals.benchmarks.extra import require

Row = dict[str, Any]


def read_rows(path: Path) -> list[Row]:
    """The records of a Parquet, CSV, JSON or JSON Lines file. A JSON object is one record."""
    if path.suffix == ".parquet":
        return _parquet(path)
    if ".csv" in path.suffixes:
        header, *lines = read_cells(path) or [[]]
        return [dict(zip(header, line, strict=False)) for line in lines]
    rows = _json(path)
    if not all(isinstance(row, dict) for row in rows):
        raise InputError(f"{path} does not hold JSON objects. Give --data the benchmark's official file.")
    return rows


def read_cells(path: Path, escape: str | None = None) -> list[list[str]]:
    """The lines of a CSV file that are not blank."""
    try:
        return [line for line in csv.reader(io.StringIO(read_text(path)), escapechar=escape) if line]
    except csv.Error as error:
        raise InputError(f"{path} is not valid CSV: {error}. Download it again.") from error


def read_text(path: Path) -> str:
    """The text, unzipped, without a byte-order mark and with plain newlines."""
    try:
        content = path.read_bytes()
        if content.startswith(b"\x1f\x8b"):
            content = gzip.decompress(content)
        text = content.decode("utf-16" if content.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Unpack it if it is an archive, or save it as UTF-8.") from error
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path} cannot be read: {error}. Check the path, or download it again.") from error
    if text.startswith("version https://git-lfs"):
        raise InputError(f"{path} is a Git LFS pointer, not the data. Run `git lfs pull` in its repository.")
    return text.replace("\r\n", "\n")


def _json(path: Path) -> list[Any]:
    text = read_text(path)
    try:
        whole = json.loads(text)
    except json.JSONDecodeError as error:
        if error.msg != "Extra data" and text.strip():
            raise _not_json(path, error.lineno, error) from error
    else:
        return whole if isinstance(whole, list) else [whole]
    rows = []
    # Not splitlines: JSON strings may hold Unicode line separators.
    for number, line in enumerate(text.split("\n"), 1):
        try:
            rows += [json.loads(line)] if line.strip() else []
        except json.JSONDecodeError as error:
            raise _not_json(path, number, error) from error
    return rows


def _not_json(path: Path, line: int, error: json.JSONDecodeError) -> InputError:
    return InputError(f"Line {line} of {path} is not JSON ({error.msg}). Give --data the benchmark's official file.")


def _parquet(path: Path) -> list[Row]:
    parquet = require("pyarrow.parquet", "Reading Parquet files")
    try:
        return list(parquet.ParquetFile(path).read(use_threads=False).to_pylist())
    except (OSError, ValueError) as error:
        raise InputError(f"{path} is not a Parquet file: {error} Download it again.") from error

"""Find a benchmark's data files, under `--data` or on the Hugging Face hub, and read their records."""

import csv
import gzip
import importlib
import io
import json
import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from types import ModuleType
from typing import Any

from evomagentic.core.errors import InputError, OutageError, missing_extra

Row = dict[str, Any]


def require(module: str, purpose: str, extra: str = "eval") -> ModuleType:
    """Import an optional package, or say which extra provides it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise missing_extra(purpose, extra) from error


@dataclass(frozen=True)
class Hub:
    """Where on the hub a benchmark's files are."""

    repository: str
    pattern: str
    """Matches the data files' paths in the repository."""
    beside: str | None = None
    """Matches further files that the tasks need."""


def download(name: str, hub: Hub) -> list[Path]:
    """Fetch a benchmark's data files from the hub, or from its local cache."""
    client = require("huggingface_hub", f"Loading {name} without --data")
    errors = require("huggingface_hub.errors", f"Loading {name} without --data")
    where = f"{name} ({hub.repository} on the Hugging Face hub)"
    way_out = "download it yourself and pass --data"
    try:
        folder = Path(
            client.snapshot_download(
                hub.repository,
                repo_type="dataset",
                allow_patterns=[hub.pattern, *filter(None, [hub.beside])],
            )
        )
    except errors.GatedRepoError as error:
        raise InputError(
            f"{where} is gated. Accept its terms on its page and log in with `hf auth login`, or {way_out}."
        ) from error
    except errors.RepositoryNotFoundError as error:
        raise InputError(f"{where} was not found, or needs a login. Run `hf auth login`, or {way_out}.") from error
    except Exception as error:
        # The client lets its HTTP library's errors through, and that library differs between its versions.
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise OutageError(f"{where} is out of reach: {cause}. Try again later, or {way_out}.") from error
    files = [path for path in sorted(folder.rglob("*")) if fnmatch(path.relative_to(folder).as_posix(), hub.pattern)]
    if not files:
        raise InputError(f"{where} has no file like {hub.pattern}. Check the name, or {way_out}.")
    return files


def find_files(name: str, data: Path, patterns: Sequence[str]) -> list[Path]:
    """The files that match the first pattern that matches any.

    `data` is the file itself, the benchmark's folder, or a folder with one folder for each benchmark.
    """
    if data.is_file():
        return [data]
    if not data.is_dir():
        raise InputError(f"{data} does not exist. Give --data a file or folder, or leave it out to use the hub.")
    folder = own_folder(name, data)
    for pattern in patterns:
        found = sorted(path for path in folder.rglob(pattern) if _is_data(path.relative_to(folder)) and path.is_file())
        if found:
            return found
    raise InputError(
        f"{folder} holds no {name} data: looked for {', '.join(patterns)}. "
        f"Give --data the file itself, or a folder with a folder named {name} in it."
    )


def own_folder(name: str, data: Path) -> Path:
    """The folder in `data` that is named for the benchmark, as `gsm8k` or `SWE-bench` are; otherwise `data`."""
    named = (path for path in sorted(data.iterdir()) if path.is_dir() and _letters(path.name) == name)
    return next(named, data)


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _is_data(path: Path) -> bool:
    """Hidden folders hold download caches, and `repos` holds clones."""
    return not any(part.startswith(".") or part == "repos" for part in path.parts)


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

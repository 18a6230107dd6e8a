"""Find a benchmark's files under the path that the user gave."""

import re
from collections.abc import Sequence
from pathlib import Path

from evomagentic.core.errors import InputError


def find_files(name: str, data: Path, patterns: Sequence[str]) -> list[Path]:
    """`data` is the file, the benchmark's folder, or a folder with one folder for each benchmark."""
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

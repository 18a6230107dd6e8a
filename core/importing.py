"""Load the user's own tools, agents and learners from `module:name` or `file.py:name`."""

import importlib
import importlib.util
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from evomagentic.core.errors import InputError


def imported(paths: Iterable[str]) -> list[Any]:
    """Import the objects that `module:name` or `file.py:name` paths name. A list is replaced by its items."""
    found = [import_path(path) for path in paths]
    return [item for value in found for item in (value if isinstance(value, list | tuple) else [value])]


def import_path(path: str) -> Any:
    source, _, name = path.rpartition(":")
    if not source or not name:
        raise InputError(f"Write module:name or file.py:name, not {path!r}.")
    try:
        return getattr(_file(Path(source)) if source.endswith(".py") else importlib.import_module(source), name)
    except Exception as error:
        raise InputError(f"Cannot import {path}: {type(error).__name__}: {error}") from error


def _file(path: Path) -> Any:
    name = f"evomagentic_user_{abs(hash(path.resolve()))}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path.expanduser())
        assert spec and spec.loader
        sys.modules[name] = importlib.util.module_from_spec(spec)
        sys.path.append(str(path.expanduser().resolve().parent))  # For the modules that lie beside it.
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]

"""Import the packages of the `eval` extra on first use."""

import importlib
from types import ModuleType

from evomagentic.core.errors import InputError


def require(module: str, purpose: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(f"{purpose} needs {error.name}. Install it with: pip install 'evomagentic[eval]'") from error

"""Import a benchmark's optional packages on first use."""

import importlib
from types import ModuleType

from evomagentic.core.errors import missing_extra


def require(module: str, purpose: str, extra: str = "eval") -> ModuleType:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise missing_extra(purpose, extra) from error

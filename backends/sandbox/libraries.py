"""Finds out which well-known libraries a sandbox's programs can import."""

import re
import tempfile
from functools import lru_cache
from pathlib import Path

from evomagentic.backends.sandbox.protocol import Limits, Sandbox
from evomagentic.core.workspace import Workspace

NOTABLE = ("numpy", "pandas", "scipy", "sympy", "openpyxl", "pytest")
# Importing them would take seconds, and on a busy machine time out, which would change the prompts.
_PROBE = """
import sys
from importlib.util import find_spec
print("version %d.%d" % sys.version_info[:2])
for name in filter(find_spec, {names}):
    print("importable", name)
"""


def can_draw(sandbox: Sandbox) -> bool:
    """Apart from the others, since a small model imports whatever it is told of, and this one is slow."""
    return sandbox.has_shell and "importable matplotlib" in _probed(sandbox)


@lru_cache(maxsize=8)
def _probed(sandbox: Sandbox) -> str:
    names = (*NOTABLE, "matplotlib")
    with tempfile.TemporaryDirectory(prefix="evomagentic-") as folder:
        return sandbox.run_python(_PROBE.format(names=names), Workspace(root=Path(folder)), Limits()).output


def describe_python(sandbox: Sandbox, libraries: bool) -> str:
    """Such as `Python 3.12 with numpy, pytest`. A library counts only if it is found inside the sandbox."""
    output = _probed(sandbox)
    found = ", ".join(name for name in NOTABLE if f"importable {name}" in output.splitlines())
    version = re.search(r"^version (\S+)", output, re.MULTILINE)
    python = f"Python {version[1] if version else 3}"
    return python if found and not libraries else f"{python} with {found or 'its standard library'}"

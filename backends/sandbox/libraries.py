"""Finds out which well-known libraries a sandbox's programs can import."""

import sys
import tempfile
from pathlib import Path

from evomagentic.backends.sandbox.protocol import Limits, Sandbox
from evomagentic.core.workspace import Workspace

NOTABLE = ("numpy", "pandas", "scipy", "sympy", "openpyxl", "pytest")
# Importing them would take seconds, and on a busy machine time out, which would change the prompts.
_PROBE = """
from importlib.util import find_spec
for name in filter(find_spec, {names}):
    print("importable", name)
"""


def describe_python(sandbox: Sandbox) -> str:
    """Such as `Python 3.12 with numpy, pytest`. A library counts only if it is found inside the sandbox."""
    with tempfile.TemporaryDirectory(prefix="evomagentic-") as folder:
        result = sandbox.run_python(_PROBE.format(names=NOTABLE), Workspace(root=Path(folder)), Limits())
    found = ", ".join(name for name in NOTABLE if f"importable {name}" in result.output.splitlines())
    return f"Python {sys.version_info.major}.{sys.version_info.minor} with {found or 'its standard library'}"

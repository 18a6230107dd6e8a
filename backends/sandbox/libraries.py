"""Finds out which well-known libraries a sandbox's programs can import."""

import sys
import tempfile
from pathlib import Path

from evomagentic.backends.sandbox.protocol import Limits, Sandbox
from evomagentic.core.workspace import Workspace

NOTABLE = ("numpy", "pandas", "scipy", "sympy", "openpyxl", "pytest")
_PROBE = f"""
for name in {NOTABLE}:
    try:
        __import__(name)
    except Exception:
        continue
    print("importable", name)
"""


def describe_python(sandbox: Sandbox) -> str:
    """Such as `Python 3.12 with numpy, pytest`. A library counts only if it imports inside the sandbox."""
    with tempfile.TemporaryDirectory(prefix="evomagentic-") as folder:
        lines = sandbox.run_python(_PROBE, Workspace(root=Path(folder)), Limits()).output.splitlines()
    found = ", ".join(name for name in NOTABLE if f"importable {name}" in lines)
    return f"Python {sys.version_info.major}.{sys.version_info.minor} with {found or 'its standard library'}"

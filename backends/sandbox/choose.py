"""Picks the sandbox that the `sandbox` setting names."""

import platform
import shutil
import tempfile
from functools import cache
from pathlib import Path

from evomagentic.backends.sandbox.bubblewrap import BubblewrapSandbox
from evomagentic.backends.sandbox.container import ContainerSandbox
from evomagentic.backends.sandbox.host import HostSandbox
from evomagentic.backends.sandbox.protocol import Limits, Sandbox
from evomagentic.core.errors import InputError, OutageError
from evomagentic.core.settings import SandboxKind
from evomagentic.core.workspace import Workspace

# One of each, because each finds out once which libraries it has.
_BUBBLEWRAP = BubblewrapSandbox()
_HOST = HostSandbox()


def choose_sandbox(kind: SandboxKind, image: str = "") -> Sandbox:
    """The sandbox of that kind. `auto` is bubblewrap where it works, else Monty, and never `none`."""
    if kind == "none":
        return _HOST
    if kind in ("docker", "podman"):
        return ContainerSandbox(kind, image)
    if kind == "monty" or (kind == "auto" and why_no_bubblewrap()):
        from evomagentic.backends.sandbox.monty import MontySandbox

        return MontySandbox()
    if kind not in ("auto", "bubblewrap"):
        raise InputError(f"There is no sandbox named {kind!r}. Use auto, bubblewrap, docker, podman, monty or none.")
    if reason := why_no_bubblewrap():
        raise OutageError(reason)
    return _BUBBLEWRAP


@cache
def why_no_bubblewrap() -> str | None:
    """Why bubblewrap cannot be used here and what to do about it, or None once a program has run in it."""
    if platform.system() != "Linux":
        return "bubblewrap needs Linux. Use --sandbox docker, podman or monty, or run under WSL 2."
    if shutil.which("bwrap") is None:
        return "bubblewrap is not installed. Install it (apt install bubblewrap), or use --sandbox monty."
    try:
        with tempfile.TemporaryDirectory(prefix="evomagentic-") as folder:
            result = _BUBBLEWRAP.run_python("6 * 7", Workspace(root=Path(folder)), Limits(seconds=30))
    except OutageError as error:
        return str(error)
    if not result.ok or "42" not in result.output.split():
        return f"This Python does not run under bubblewrap ({result.output.strip()}). Use --sandbox monty."
    return None

"""Run one program in a throwaway folder, and collect the files that it makes there."""

import tempfile
from collections.abc import Mapping
from pathlib import Path

from evomagentic.backends.folders import cleared, content_of, walk
from evomagentic.backends.sandbox.protocol import Limits, Sandbox
from evomagentic.core.clipping import storable
from evomagentic.core.errors import InputError
from evomagentic.core.workspace import Workspace

_MOST_MADE = 500_000_000


def run_in_scratch(
    sandbox: Sandbox, code: str, files: Mapping[str, bytes], limits: Limits
) -> tuple[bool, str, dict[str, bytes]]:
    """Whether the program ran well, what it printed, and the new files by their relative paths. Links are left out."""
    with tempfile.TemporaryDirectory(prefix="evomagentic-", ignore_cleanup_errors=True) as folder:
        root = Path(folder).resolve()
        for name, content in files.items():
            if Path(name).anchor or ".." in Path(name).parts:
                raise InputError(f"{name!r} is not a path within the folder.")
            cleared(root, name).write_bytes(content)
        execution = sandbox.run_python(code, Workspace(root=root), limits)
        new = [name for name in walk(root, enter=lambda name: True) if name not in files] if execution.ok else []
        plain = [name for name in new if isinstance(content_of(root, name, 0), bytes)]
        if sum((root / name).stat().st_size for name in plain) > _MOST_MADE:
            return False, f"It made over {_MOST_MADE // 10**6} MB of files.", {}
        return execution.ok, storable(execution.output), {name: (root / name).read_bytes() for name in plain}

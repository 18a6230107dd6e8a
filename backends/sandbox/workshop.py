"""A `Workshop` with no model: it runs programs in a throwaway folder, and collects the files that they make there."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

from evomagentic.backends.folders import cleared, content_of, walk
from evomagentic.backends.sandbox.choose import choose_sandbox
from evomagentic.backends.sandbox.protocol import Limits, Sandbox
from evomagentic.core.budget import BudgetMeter
from evomagentic.core.clipping import storable
from evomagentic.core.errors import InputError
from evomagentic.core.trace import Trace, TracedMessage
from evomagentic.core.workspace import Workspace

_MOST_MADE = 500_000_000


class SandboxWorkshop:
    """Works within the meter's budgets, and by default in the sandbox that its settings name."""

    def __init__(
        self, meter: BudgetMeter, say: Callable[[str], None], sandbox: Callable[[], Sandbox] | None = None
    ) -> None:
        self._sandbox = cache(sandbox or partial(choose_sandbox, meter.settings.sandbox, meter.settings.sandbox_image))
        self._meter = meter
        self._say = say

    def say(self, text: str) -> None:
        self._say(text)

    @property
    def sandbox(self) -> str:
        return self._sandbox().describe()

    def run_python(self, code: str, files: Mapping[str, bytes], seconds: float | None = None) -> tuple[bool, str]:
        return self.make_files(code, files, seconds)[:2]

    def make_files(
        self, code: str, files: Mapping[str, bytes], seconds: float | None = None
    ) -> tuple[bool, str, dict[str, bytes]]:
        settings = self._meter.settings
        wanted = min(seconds or settings.program_seconds, settings.program_seconds)
        limits = Limits(self._meter.seconds(wanted), settings.program_memory_mb)
        with tempfile.TemporaryDirectory(prefix="evomagentic-", ignore_cleanup_errors=True) as folder:
            root = Path(folder).resolve()
            for name, content in files.items():
                if Path(name).anchor or ".." in Path(name).parts:
                    raise InputError(f"{name!r} is not a path within the folder.")
                cleared(root, name).write_bytes(content)
            if not (execution := self._sandbox().run_python(code, Workspace(root=root), limits)).ok:
                self._meter.seconds(1)  # A program that the budget cut short has not failed.
                return False, storable(execution.output), {}
            new = (name for name in walk(root, enter=lambda name: True) if name not in files)
            plain = [name for name in new if isinstance(content_of(root, name, 0), bytes)]
            if sum((root / name).stat().st_size for name in plain) > _MOST_MADE:
                return False, f"It made over {_MOST_MADE // 10**6} MB of files.", {}
            return True, storable(execution.output), {name: (root / name).read_bytes() for name in plain}

    def can_ask(self) -> bool:
        return False

    def next_message(self, trace: Trace) -> TracedMessage | None:
        return None

    def ask(self, role: str, text: str) -> str | None:
        return None

    def ask_for(self, role: str, text: str, schema: dict[str, Any]) -> dict[str, Any] | None:
        return None

    def is_local(self, role: str) -> bool:
        return False

    def solve(self, text: str, files: Sequence[Path] = ()) -> str | None:
        return None

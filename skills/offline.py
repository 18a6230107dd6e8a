"""A workshop for commands that run, save or import a skill without the graph."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from evomagentic.backends.sandbox.choose import choose_sandbox
from evomagentic.backends.sandbox.protocol import Limits, Sandbox
from evomagentic.backends.sandbox.scratch import run_in_scratch
from evomagentic.core.settings import Settings
from evomagentic.core.trace import Trace, TracedMessage


class OfflineWorkshop:
    """A sandbox, and a model only if `ask` is given. In the gate, the person at the terminal replaces the critic."""

    def __init__(
        self, settings: Settings, say: Callable[[str], None], ask: Callable[[str, str], str | None] | None = None
    ) -> None:
        self._ask = ask
        self._settings = settings
        self._say = say

    @cached_property
    def _sandbox(self) -> Sandbox:
        return choose_sandbox(self._settings.sandbox, self._settings.sandbox_image)

    @property
    def sandbox(self) -> str:
        return self._sandbox.describe()

    def say(self, text: str) -> None:
        self._say(text)

    def run_python(self, code: str, files: Mapping[str, bytes], seconds: float | None = None) -> tuple[bool, str]:
        return self.make_files(code, files, seconds)[:2]

    def make_files(
        self, code: str, files: Mapping[str, bytes], seconds: float | None = None
    ) -> tuple[bool, str, dict[str, bytes]]:
        settings = self._settings
        seconds = min(filter(None, (seconds, settings.program_seconds, settings.timeout)))
        return run_in_scratch(self._sandbox, code, files, Limits(seconds, settings.program_memory_mb))

    def ask(self, role: str, text: str) -> str | None:
        return self._ask(role, text) if self._ask else None

    def ask_for(self, role: str, text: str, schema: dict[str, Any]) -> dict[str, Any] | None:
        return None

    def next_message(self, trace: Trace) -> TracedMessage | None:
        return None

    def can_ask(self) -> bool:
        return False

    def is_local(self, role: str) -> bool:
        return False

    def solve(self, text: str, files: Sequence[Path] = ()) -> str | None:
        return None

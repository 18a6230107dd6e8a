"""The `Workshop` that learners use: a sandbox, and with it the host's models and its work on a task."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from evomagentic.backends.models.caller import BudgetMeter, ModelCaller
from evomagentic.backends.models.prompt import Part, Prompt, Request
from evomagentic.backends.sandbox.protocol import Limits, Sandbox
from evomagentic.backends.sandbox.scratch import run_in_scratch
from evomagentic.core.concurrency import run_blocking
from evomagentic.core.errors import OutageError
from evomagentic.core.result import Result
from evomagentic.core.settings import Settings
from evomagentic.core.task import Task


class SandboxWorkshop:
    """A `Workshop` with a sandbox and no model."""

    def __init__(self, sandbox: Callable[[], Sandbox], meter: BudgetMeter, say: Callable[[str], None]) -> None:
        self._sandbox = cache(sandbox)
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
        ok, output, made = run_in_scratch(self._sandbox(), code, files, limits)
        if not ok:
            self._meter.seconds(1)  # A program that the budget cut short has not failed.
        return ok, output, made

    def ask(self, role: str, text: str) -> str | None:
        return None

    def ask_for(self, role: str, text: str, schema: dict[str, Any]) -> dict[str, Any] | None:
        return None

    def is_local(self, role: str) -> bool:
        return False

    def solve(self, text: str, files: Sequence[Path] = ()) -> str | None:
        return None


class ModelWorkshop(SandboxWorkshop):
    """A `Workshop` with the host's models too. `solve` is the host's own work on a task."""

    def __init__(
        self,
        sandbox: Callable[[], Sandbox],
        meter: BudgetMeter,
        say: Callable[[str], None],
        caller: ModelCaller,
        solve: Callable[[Settings, Task], Result],
    ) -> None:
        super().__init__(sandbox, meter, say)
        self._caller = caller
        self._solve = solve

    def ask(self, role: str, text: str) -> str | None:
        reply = run_blocking(self._caller.ask(role, Request(Prompt(parts=(Part(text),)))))
        return reply.text if reply else None

    def ask_for(self, role: str, text: str, schema: dict[str, Any]) -> dict[str, Any] | None:
        def read(value: Any) -> dict[str, Any]:
            if missing := [key for key in schema.get("required", []) if key not in value]:
                raise ValueError(f"{missing[0]} is missing")
            return dict(value)

        return run_blocking(self._caller.ask_for(role, Prompt(parts=(Part(text),)), schema, read))

    def is_local(self, role: str) -> bool:
        return self._caller.is_local(role)

    def solve(self, text: str, files: Sequence[Path] = ()) -> str | None:
        self._meter.check()
        result = self._solve(self._meter.settings, Task(text=text, files=tuple(files)))
        for role, usage in result.usage_by_role.items():
            self._meter.add(role, usage)
        if result.status == "failed":
            raise OutageError(result.reason)
        return result.answer if result.status == "done" else None

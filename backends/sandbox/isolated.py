"""What the sandboxes with a file system of their own have in common."""

from abc import ABC, abstractmethod

from evomagentic.backends.sandbox.layout import mount_source
from evomagentic.backends.sandbox.libraries import describe_python
from evomagentic.backends.sandbox.process import Language
from evomagentic.backends.sandbox.protocol import Execution, Limits
from evomagentic.core.workspace import Workspace


class IsolatedSandbox(ABC):
    name: str
    has_shell = True

    def describe(self, libraries: bool = True) -> str:
        return f"{describe_python(self, libraries)}; no network."

    def locate(self, workspace: Workspace, mount: str) -> str:
        mount_source(workspace, mount)
        return mount

    def run_python(self, code: str, workspace: Workspace, limits: Limits) -> Execution:
        return self._run("python", code, workspace, limits)

    def run_shell(self, command: str, workspace: Workspace, limits: Limits) -> Execution:
        return self._run("shell", command, workspace, limits)

    @abstractmethod
    def _run(self, language: Language, text: str, workspace: Workspace, limits: Limits) -> Execution: ...

"""One task for a condition other than the team: the same models, budgets, files and sandbox as the team has."""

import secrets
from functools import cached_property

from evomagentic.backends.files.workspace_files import WorkspaceFiles
from evomagentic.backends.models.caller import BudgetMeter
from evomagentic.backends.models.prompt import Request
from evomagentic.backends.models.replies import Reply
from evomagentic.backends.run_files import ATTACHMENTS, RunFiles
from evomagentic.backends.sandbox.protocol import Limits
from evomagentic.core.concurrency import run_blocking
from evomagentic.core.task import Task
from evomagentic.core.templates import render
from evomagentic.runtime.services import Services


class BaselineRun:
    def __init__(self, services: Services, task: Task) -> None:
        self.services = services
        self.task = task
        self.sandbox = services.sandbox
        self.meter = BudgetMeter(services.settings, {}, 0)
        name = secrets.token_hex(6)
        files = RunFiles(services.home, services.settings, name, name)
        attached = files.attach(task.files, scratch=task.workspace is None)
        self.workspace = files.workspace(task.workspace, attached)
        self.attachments = [f"{ATTACHMENTS}/{name}" if task.workspace else name for name in attached]
        self.workspace_files = WorkspaceFiles(self.workspace, services.settings.transcriber)

    def call(self, role: str, request: Request) -> Reply:
        """Raises LimitReachedError when a budget is spent, and OutageError when the provider is down."""
        self.meter.check()
        reply = run_blocking(self.services.models.main.complete(request, role, self.meter.deadline, lambda text: None))
        self.meter.add(role, reply.usage)
        return reply

    @property
    def limits(self) -> Limits:
        settings = self.services.settings
        return Limits(self.meter.seconds(settings.program_seconds), settings.program_memory_mb)

    @cached_property
    def surroundings(self) -> str:
        """What the team's prompts would say about the files."""
        listing = self.workspace_files.list() if self.task.workspace else ""
        previews = [self.workspace_files.preview(path) for path in self.attachments]
        return render("agents/prompts/surroundings", listing=listing, previews=previews, moved=None)

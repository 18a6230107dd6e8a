"""The conditions that learn nothing: `bare`, `program` and the team itself, `c0`."""

import secrets
from dataclasses import replace
from functools import cached_property
from typing import ClassVar

from evomagentic.agents.tools.workspace import described
from evomagentic.backends.files.workspace_files import WorkspaceFiles
from evomagentic.backends.models.prompt import Part, Prompt, Request
from evomagentic.backends.models.replies import Reply
from evomagentic.backends.run_files import ATTACHMENTS, RunFiles
from evomagentic.backends.sandbox.protocol import Limits
from evomagentic.backends.storage.journal import ADVICE
from evomagentic.core.budget import BudgetMeter
from evomagentic.core.clipping import clip, storable
from evomagentic.core.concurrency import run_blocking
from evomagentic.core.episode import GRAPH_ID
from evomagentic.core.errors import OutageError
from evomagentic.core.programs import program_in
from evomagentic.core.task import Task
from evomagentic.core.templates import render
from evomagentic.evals.condition import Attempt, Condition
from evomagentic.graph.durable import Runner
from evomagentic.learning.service import LearningService
from evomagentic.runtime.services import Services

_LONGEST_OUTPUT = 100_000


class BaselineRun:
    """One task for a condition other than the team, with the same models, budgets, files and sandbox as the team."""

    def __init__(self, services: Services, task: Task) -> None:
        self.services = services
        self.task = task
        self.sandbox = services.sandbox
        self.meter = BudgetMeter(services.settings)
        name = secrets.token_hex(6)
        files = RunFiles(services.home, services.settings, name, name)
        attached = files.attach(task.files, scratch=task.workspace is None)
        self.workspace = files.workspace(task.workspace, attached)
        self.attachments = [f"{ATTACHMENTS}/{name}" if task.workspace else name for name in attached]
        self.workspace_files = WorkspaceFiles(self.workspace, services.settings.transcriber)

    def call(self, role: str, request: Request) -> Reply:
        """Ask the model. Raises LimitReachedError if a budget is spent, and OutageError if the provider is down."""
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
        """The description of the workspace and attachments that the team's prompts would have."""
        listing = self.workspace_files.list() if self.task.workspace else ""
        previews = [self.workspace_files.preview(path) for path in self.attachments]
        return render("agents/prompts/surroundings", listing=listing, previews=previews, moved=None)


class Bare(Condition):
    """One call to the model. It has no tools, so the attachments' text comes with the task."""

    def attempt(self, task: Task) -> Attempt:
        run = BaselineRun(self.services, task)
        files = [f"{path}:\n{_contents(run, path)}" for path in run.attachments]
        parts = [
            *map(Part, files),
            Part(run.workspace_files.list() if task.workspace else ""),
            Part(task.text, keep=True),
        ]
        reply = run.call("bare", Request(Prompt(parts=tuple(parts))))
        status, reason = ("incomplete", "The reply was cut off.") if reply.cut_off else ("done", "")
        return Attempt(reply.text, status, reason, transcript=[("Reply", reply.text)])


def _contents(run: BaselineRun, path: str) -> str:
    is_folder = run.workspace_files.preview(path).partition("\n")[0].endswith("/")
    return run.workspace_files.list(path) if is_folder else run.workspace_files.read(path, lines=10_000)


class Program(Condition):
    """One call for a program, which is run once. What it prints is the answer, or else the program itself."""

    def attempt(self, task: Task) -> Attempt:
        run = BaselineRun(self.services, task)
        ask = render("evals/prompts/program", sandbox=run.sandbox.describe(bool(run.surroundings)))
        prompt = Prompt(parts=(Part(task.text, keep=True), Part(run.surroundings), Part(ask, keep=True)))
        reply = run.call("program", Request(prompt))
        transcript = [("Reply", reply.text)]
        if (code := program_in(reply.text)) is None:
            return Attempt("", "incomplete", "The reply has no program.", failure="format", transcript=transcript)
        execution = run.sandbox.run_python(code, run.workspace, run.limits)
        transcript.append(("Output", clip(storable(described(execution)), 8000)))
        if not execution.ok:
            return Attempt("", "incomplete", "The program failed.", transcript=transcript)
        return Attempt(clip(storable(execution.output), _LONGEST_OUTPUT).strip() or reply.text, transcript=transcript)


class Team(Condition):
    """The team with no learning. Its runs are stored in the condition's home, where `runs show` finds them."""

    team: ClassVar[str] = "full"
    """As for `--team`. The study's conditions offer the manager all eight agents, and fill both ledgers."""

    def __init__(self, services: Services) -> None:
        super().__init__(services)
        settings = services.settings.model_copy(update={"team": self.team})
        self.services = replace(services, settings=settings, learning=LearningService(services.home))
        self._runner = Runner(self.services)
        self.run_id: str | None = None
        """The id of the last attempt's run."""

    def attempt(self, task: Task) -> Attempt:
        """Run the team. An interrupted run resumes, unless it has a workspace, since that was copied afresh."""
        label, self.label, self.run_id = None if task.workspace else self.label, None, None
        result = self._runner.start_or_resume(task, {}, label) if label else self._runner.start(task, {})
        self.run_id = result.run_id
        if result.status == "failed":
            raise OutageError(result.reason)
        transcript = self.services.home.runs.find(result.run_id).transcript.sections()
        advice = self.services.home.journal(result.run_id).get(ADVICE) or {"advice": []}
        recalled = [(f"Recalled for {one['role'] or 'all'}", one["text"]) for one in advice["advice"]]
        read = [] if result.used.skill else result.used.memories  # A skill reads nothing of what was recalled.
        taught = [name for name in read if GRAPH_ID.fullmatch(name)]
        # Advice that names no source has its learner's name for one.
        own = [learner.name for learner in self.services.learning.learners if learner.name in read]
        used = {
            "memory": bool({*read} - {*taught, *own}),
            "graph": bool(taught),
            "skill": bool(result.used.skill),
            **dict.fromkeys(own, 1),
        }
        # No condition has two learners that reroute.
        for learner in self.services.learning.having("reroute")[:1]:
            used[learner.name] = used.get(learner.name, 0) + result.used.overrides
        return Attempt(
            result.answer,
            result.status,
            result.reason,
            result.rounds,
            interventions={name: int(times) for name, times in used.items() if times},
            transcript=recalled + transcript,
            run_id=result.run_id,
            usage=result.usage,
        )

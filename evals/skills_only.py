"""The condition `skills-only`: the product with no model, on what it has learned from a benchmark's recorded runs.

A request is served only if it is in a learned wording and passes the skill's checks. The usual reasons to decline one
are that unquoted text would go into a write, and that a date is outside the tested ages.
"""

from dataclasses import replace
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatResult

from evomagentic.backends.models.pool import ModelPool
from evomagentic.core.task import Task
from evomagentic.evals.condition import Attempt, Feedback
from evomagentic.evals.learning import LearningTeam
from evomagentic.runtime.services import Services


class NoModel(BaseChatModel):
    """A placeholder model that gives a fixed reply, so that the calls a real model would get can be counted."""

    @property
    def _llm_type(self) -> str:
        return "none"

    def _generate(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        return ChatResult(generations=[ChatGeneration(message=AIMessage("(A model would write this reply.)"))])


class SkillsOnly(LearningTeam):
    """A task that no skill serves is left undone, and counts as wrong. It learns nothing from the tasks."""

    team = "auto"
    built_in = "skills"
    needs_model = False

    def __init__(self, services: Services) -> None:
        super().__init__(replace(services, models=ModelPool(NoModel(), {}, services.settings)))

    def attempt(self, task: Task) -> Attempt:
        self.freeze()
        attempt = super().attempt(task)
        if "skill" in attempt.interventions:
            return attempt
        return replace(attempt, status="incomplete", reason="No skill handled the task.")

    def learn(self, task: Task, answer: str, feedback: Feedback | None) -> None:
        pass

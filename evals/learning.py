"""The conditions in which the team learns."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

from evomagentic.agents.critic_record import record_keepers
from evomagentic.core.episode import Outcome
from evomagentic.core.errors import OutageError
from evomagentic.core.redaction import REDACTED
from evomagentic.core.task import Task
from evomagentic.evals.ablations import RandomMemory, RawMemory, UngatedMemory
from evomagentic.evals.condition import Attempt, Feedback
from evomagentic.evals.controls import Team
from evomagentic.graph.durable import Runner
from evomagentic.learning.learners import learning_of
from evomagentic.learning.outcomes import conclude
from evomagentic.runtime.services import Services


class LearningTeam(Team):
    """The team with some learners on. If a grade is withheld, they learn from the critic's verdict."""

    built_in: ClassVar[str] = "none"
    """The built-in learners to turn on, as `--learn` names them."""
    overrides: ClassVar[Mapping[str, Any]] = {}
    """Settings that replace the evaluation's."""
    variation: ClassVar[Mapping[str, Any]] = {}
    """Changes to the built-in learners, as keyword arguments of `learning_of`."""
    learners: ClassVar[Sequence[Any]] = ()
    """A user's own `Learner` classes."""

    def __init__(self, services: Services) -> None:
        super().__init__(services)
        # Nobody is there to approve a skill, and the tools are the benchmark's.
        changed = {"learn": self.built_in, "frozen": False, "trust_skills": True, "explore": services.settings.explore}
        settings = self.services.settings.model_copy(update={**changed, **self.overrides})
        self.services = replace(services, settings=settings)
        self.services.learning = learning_of(services.home, settings, self.own_learners(), **self.variation)
        self._runner = Runner(self.services)

    def own_learners(self) -> Sequence[Any]:
        return self.learners

    def attempt(self, task: Task) -> Attempt:
        """Run the team, and report any learner's fault, since a run without that learner does not measure it."""
        attempt, faults = super().attempt(task), self.services.learning.faults
        if outage := next((fault for fault in faults if isinstance(fault, OutageError)), None):
            faults.clear()
            # Marking the run as delivered makes the next attempt start afresh.
            self._runner.delivered(self.services.home.runs.find(attempt.run_id or "").result)
            raise outage
        crash = f"{type(faults[0]).__name__}: {faults[0]}" if faults else ""
        faults.clear()
        return replace(attempt, learner_crash=crash)

    def learn(self, task: Task, answer: str, feedback: Feedback | None) -> None:
        home, settings = self.services.home, self.services.settings
        for run in [home.runs.find(self.run_id)] if self.run_id else home.runs.latest(settings.namespace, None, 1):
            stored = run.task.text, run.result.answer
            if REDACTED not in "".join(stored) and stored != (task.text.strip(), answer):
                return  # The attempt crashed, so this is not its run.
            if feedback:
                conclude(home, run, Outcome(good=feedback.correct, source="expected", answer=feedback.expected or None))
            self._runner.study(run.result, self.notify)
        if faults := self.services.learning.faults:
            fault = faults[0]
            faults.clear()
            raise fault

    def freeze(self) -> None:
        if not self.services.settings.frozen:
            self.services = replace(self.services, settings=self.services.settings.model_copy(update={"frozen": True}))
            self._runner = Runner(self.services)


class Default(LearningTeam):
    """What a user gets with no options: one agent first, and every learner."""

    team = "auto"
    built_in = "auto"

    def own_learners(self) -> Sequence[Any]:
        return record_keepers(self.services.settings)


def team_with(learn: str, **attributes: Any) -> type[LearningTeam]:
    """A condition with the learners that `learn` names, as `--learn` does. `attributes` are `LearningTeam`'s."""
    return type("LearningTeam", (LearningTeam,), {"built_in": learn, **attributes})


LEARNING_CONDITIONS = {
    "s1": team_with("memory"),
    "s2": team_with("skills"),
    "s3": team_with("policy"),
    "combined": team_with("memory,skills,policy"),
    "mage": team_with("skills,graph"),
    "auto": team_with("auto"),
    "s3-plain": team_with("policy", overrides={"policy_rule": "plain"}),
    "s1-random": team_with("memory", variation={"memory": RandomMemory}),
    "s1-raw": team_with("memory", variation={"memory": RawMemory}),
    "s1-ungated": team_with("memory", variation={"memory": UngatedMemory}),
    # With one kind of search, the graph's bandit has nothing to choose.
    "mage-traces": team_with("graph", variation={"searches": ["traces"]}),
    "mage-corrections": team_with("graph", variation={"searches": ["corrections"]}),
    "mage-both": team_with("graph", variation={"searches": ["both"]}),
}

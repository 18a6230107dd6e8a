"""Runs that another agent made, under `LearningMiddleware` or in a file of traces: who learns from them, and how."""

from collections.abc import Callable, Sequence

from evomagentic.backends.models.caller import BudgetMeter, ModelCaller
from evomagentic.backends.models.pool import ModelPool
from evomagentic.backends.sandbox.protocol import Sandbox
from evomagentic.backends.storage.home import Home
from evomagentic.core.learner import Learner, Workshop
from evomagentic.core.result import Result
from evomagentic.core.settings import Settings
from evomagentic.learning.learners import learning_of
from evomagentic.learning.service import LearningService
from evomagentic.learning.workshop import ModelWorkshop, SandboxWorkshop
from evomagentic.memory.task_types import TaskTypes
from evomagentic.policy.learner import Policy
from evomagentic.policy.rewards import Rewards

HOST, MIDDLEWARE, IMPORT = "host", "middleware", "import"
"""The key in a run's options that says where it came from, and its values. The graph's own runs have none."""
SHADOW = "shadow"
"""The key there of what a skill would have done with the request, under `LearningMiddleware(shadow=True)`."""


def hosted_learning(home: Home, settings: Settings, own: Sequence[Learner] = ()) -> LearningService:
    """The learners that are of use to an agent with no team. No request waits for their embedding model."""
    learn = ",".join(name for name in settings.learning if name != "graph") or "none"
    service = learning_of(home, settings.model_copy(update={"learn": learn}), own, waits=False)
    return LearningService(home, [one for one in service.learners if not isinstance(one, TaskTypes | Policy | Rewards)])


def workshop_of(
    sandbox: Callable[[], Sandbox], models: ModelPool | None, meter: BudgetMeter, say: Callable[[str], None]
) -> Workshop:
    """There is no team to practise on a task."""
    if models is None:
        return SandboxWorkshop(sandbox, meter, say)
    unsolved = Result(run_id="", status="incomplete", answer="", reason="There is no team.")
    caller = ModelCaller(models, meter, None, "study", lambda kind, role, text: None)
    return ModelWorkshop(sandbox, meter, say, caller, lambda settings, task: unsolved)

"""Runs of a user's own agent, live or imported: how their records are marked, and which learners apply to them."""

from collections.abc import Sequence

from evomagentic.backends.storage.home import Home
from evomagentic.core.learner import Learner
from evomagentic.core.settings import Settings
from evomagentic.learning.learners import learning_of
from evomagentic.learning.service import LearningService
from evomagentic.memory.task_types import TaskTypes
from evomagentic.policy.learner import Policy
from evomagentic.policy.rewards import Rewards

HOST, MIDDLEWARE, IMPORT = "host", "middleware", "import"
"""The key in a run's options that says where it came from, and its values. The graph's own runs have none."""
SHADOW = "shadow"
"""The key in a run's options for what a skill would have done, under `LearningMiddleware(shadow=True)`."""


def hosted_learning(home: Home, settings: Settings, own: Sequence[Learner] = ()) -> LearningService:
    """The learners that are of use to an agent with no team. No request waits for their embedding model."""
    learn = ",".join(name for name in settings.learning if name != "graph") or "none"
    service = learning_of(home, settings.model_copy(update={"learn": learn}), own, waits=False)
    return LearningService(home, [one for one in service.learners if not isinstance(one, TaskTypes | Policy | Rewards)])

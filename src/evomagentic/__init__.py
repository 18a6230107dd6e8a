"""A team of agents under a Magentic manager, as a LangGraph graph."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from evomagentic.core.agent import Agent
    from evomagentic.core.learner import Learner
    from evomagentic.core.result import Result
    from evomagentic.core.settings import Settings
    from evomagentic.graph.builder import build_graph
    from evomagentic.learning.approving import approve_skill
    from evomagentic.learning.importers.importing import import_traces
    from evomagentic.learning.outcomes import feedback
    from evomagentic.learning.own_loop import Learning
    from evomagentic.learning.remembering import remember
    from evomagentic.learning.rules import approve_rule, reject_rule, review_rules
    from evomagentic.middleware.learning_middleware import LearningMiddleware

__all__ = [
    "Agent",
    "Learner",
    "Learning",
    "LearningMiddleware",
    "Result",
    "Settings",
    "approve_rule",
    "approve_skill",
    "build_graph",
    "feedback",
    "import_traces",
    "reject_rule",
    "remember",
    "review_rules",
]

# Names load on first use, so that the command can print its help without importing LangGraph.
_MODULES = {
    "Agent": "core.agent",
    "Learner": "core.learner",
    "Learning": "learning.own_loop",
    "LearningMiddleware": "middleware.learning_middleware",
    "Result": "core.result",
    "Settings": "core.settings",
    "approve_rule": "learning.rules",
    "approve_skill": "learning.approving",
    "build_graph": "graph.builder",
    "feedback": "learning.outcomes",
    "import_traces": "learning.importers.importing",
    "reject_rule": "learning.rules",
    "remember": "learning.remembering",
    "review_rules": "learning.rules",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)

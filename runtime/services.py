"""What all runs of one graph share."""

import logging
import threading
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

from langchain_core.tools import BaseTool
from pydantic import BaseModel

from evomagentic.backends.models.caller import ModelCaller
from evomagentic.backends.models.pool import ModelPool
from evomagentic.backends.sandbox.choose import choose_sandbox
from evomagentic.backends.sandbox.protocol import Sandbox
from evomagentic.backends.storage.home import Home
from evomagentic.backends.web.visits import Web
from evomagentic.core.budget import BudgetMeter
from evomagentic.core.events import Listener
from evomagentic.core.result import Result
from evomagentic.core.settings import Settings
from evomagentic.core.task import Task
from evomagentic.core.tool_spec import ToolSpec, specs_of
from evomagentic.core.usage import Usage
from evomagentic.learning.background import Background, follow_up
from evomagentic.learning.service import LearningService, Notify
from evomagentic.learning.workshop import ModelWorkshop
from evomagentic.runtime.approval_rules import SIDE_EFFECTS, rule_of
from evomagentic.runtime.member import TeamMember


@dataclass
class Services:
    settings: Settings
    models: ModelPool
    home: Home
    team: dict[str, TeamMember]
    learning: LearningService
    tools: Sequence[BaseTool] = ()
    """The user's tools, which the assistant, the coder and the researcher may call."""
    web: Web | None = None
    reaches_out: bool = False
    """Whether the user's tools or agents can bring in text from outside."""
    response_format: type[BaseModel] | None = None
    listener: Listener | None = None
    practise: Callable[["Services", Settings, Task], Result] | None = None
    """Runs the graph on a task, for learners."""
    harmless: Collection[str] = ()
    """The agents that can reach nothing of the user's with side effects."""
    needs_team: bool = False
    """Whether the user has customised the team, such as by replacing the coder, so the assistant must not bypass it."""
    embedded: bool = True
    """Whether the graph runs in an app or a server. Then each run has a caller who owns it, and slow learning follows
    in the background. The command's runs are the operator's, and it learns in its own time."""
    background: Background = field(default_factory=Background)
    teaching: threading.Lock = field(default_factory=threading.Lock)
    """Held by the run that is giving the learners the log's new events."""

    @cached_property
    def sandbox(self) -> Sandbox:
        return choose_sandbox(self.settings.sandbox, self.settings.sandbox_image)

    @cached_property
    def tool_specs(self) -> list[ToolSpec]:
        def waits(spec: ToolSpec) -> bool:
            named = any(rule_of(entry).names(spec.name) for entry in self.settings.approve)
            return named or (SIDE_EFFECTS in self.settings.approve and not spec.read_only)

        return [spec.model_copy(update={"needs_approval": waits(spec)}) for spec in specs_of(self.tools)]

    def is_users(self, tool: BaseTool) -> bool:
        """Whether the user supplied this tool, to the team or to their own agent. Other tools come from learners."""
        own = (given for member in self.team.values() for given in getattr(member, "tools", ()))
        return any(tool is given for given in (*self.tools, *own))

    def study(self, settings: Settings, run_id: str, notify: Notify | None) -> Usage:
        """Do the learning that needs a model, after a run has answered. Return its cost, which is not the run's."""
        say = notify or logging.getLogger("evomagentic").info
        return follow_up(self.learning, settings, run_id, lambda meter: self.workshop(meter, say), notify)

    def workshop(
        self, meter: BudgetMeter, say: Callable[[str], None], caller: ModelCaller | None = None
    ) -> ModelWorkshop:
        """Build the models and sandbox that a learner may use. Pass a run's `caller` to journal the calls in it."""
        assert self.practise is not None
        caller = caller or ModelCaller(self.models, meter, None, "study", lambda kind, role, text: None)
        return ModelWorkshop(lambda: self.sandbox, meter, say, caller, partial(self.practise, self))

"""What all runs of one graph share."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from langchain_core.tools import BaseTool
from pydantic import BaseModel

from evomagentic.agents.learning import Learning
from evomagentic.agents.member import Member
from evomagentic.backends.models.pool import Pool
from evomagentic.backends.sandbox.choose import choose_sandbox
from evomagentic.backends.sandbox.protocol import Sandbox
from evomagentic.backends.storage.home import Home
from evomagentic.backends.web.visits import Web
from evomagentic.core.events import Listener
from evomagentic.core.result import Result
from evomagentic.core.settings import Settings
from evomagentic.core.task import Task


@dataclass
class Services:
    settings: Settings
    models: Pool
    home: Home
    team: dict[str, Member]
    tools: Sequence[BaseTool] = ()
    """The user's tools, which the coder and the researcher may call."""
    web: Web | None = None
    reaches_out: bool = False
    """Whether the user's tools or agents can bring in text from outside."""
    response_format: type[BaseModel] | None = None
    listener: Listener | None = None
    learning: Learning = field(default_factory=Learning)
    practise: Callable[["Services", Settings, Task], Result] | None = None
    """Runs the graph on a task, for learners."""
    harmless: Collection[str] = ()
    """The agents that can reach nothing of the user's with side effects."""
    studies_by_itself: bool = True
    """Whether slow learning follows each run in the background. The command does it in its own time instead."""

    @cached_property
    def sandbox(self) -> Sandbox:
        return choose_sandbox(self.settings.sandbox, self.settings.sandbox_image)

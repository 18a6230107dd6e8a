"""What all runs of one graph share."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from langchain_core.tools import BaseTool
from pydantic import BaseModel

from evomagentic.agents.member import Member
from evomagentic.backends.models.pool import Pool
from evomagentic.backends.sandbox.choose import choose_sandbox
from evomagentic.backends.sandbox.protocol import Sandbox
from evomagentic.backends.storage.home import Home
from evomagentic.core.events import Listener
from evomagentic.core.settings import Settings


@dataclass
class Services:
    settings: Settings
    models: Pool
    home: Home
    team: dict[str, Member]
    tools: Sequence[BaseTool] = ()
    """The user's tools, which the coder and the researcher may call."""
    reaches_out: bool = False
    """Whether the user's tools or agents can bring in text from outside."""
    response_format: type[BaseModel] | None = None
    listener: Listener | None = None

    @cached_property
    def sandbox(self) -> Sandbox:
        return choose_sandbox(self.settings.sandbox)

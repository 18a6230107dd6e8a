"""A user's own member of the team."""

import re
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import Runnable
from langchain_core.tools import BaseTool

from evomagentic.core.errors import InputError


@dataclass(frozen=True)
class Agent:
    """A name, a description and something to run: a function, a graph, or the model with instructions and tools.

    Example:
        >>> rates = Agent("rates", "knows shipping prices", lambda brief: "Shipping costs $3.", read_only=True)
        >>> graph = build_graph(agents=[rates])
    """

    name: str
    """Also the name of its node. A built-in agent of the same name is replaced."""
    description: str
    """What it is good for. The manager chooses by this."""
    run: Callable[[str], Any] | Runnable[Any, Any] | None = None
    """A function from the brief to the result, or a graph or runnable that takes `{"messages": [...]}`."""
    _: KW_ONLY
    instructions: str = ""
    """Without `run`: what the model is told about its job."""
    tools: Sequence[BaseTool | Callable[..., Any]] = ()
    """Without `run`: the tools that it may call."""
    model: str | BaseChatModel | None = None
    """Without `run`: its own model."""
    read_only: bool = False
    """`run` changes nothing outside, so a call that a crash cut short is made again, and the policy may try it."""

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z][\w-]{0,63}", self.name, re.ASCII):
            raise InputError(f"An agent's name is a letter, then letters, digits, _ or -. {self.name!r} is not.")
        if not self.description.strip():
            raise InputError(f"The agent {self.name} needs a description: the manager chooses by it.")
        if self.run is not None and not (callable(self.run) or isinstance(self.run, Runnable)):
            raise InputError(f"The agent {self.name} cannot run a {type(self.run).__name__}. Compile the graph first.")
        if self.run is not None and (self.instructions or self.tools or self.model):
            raise InputError(f"The agent {self.name} has `run`, so it takes no instructions, tools or model.")

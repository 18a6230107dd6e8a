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
    """A member of the team that you supply: a function, a graph, or the model with your instructions and tools.

    Args:
        name: The name of the agent and of its node. It replaces a built-in agent of the same name.
        description: What it is good for. The manager chooses by this.
        run: A function that takes the task and the work so far as text, or a runnable that takes `{"messages": [...]}`.
        instructions: Without `run`, what the model is told about its job.
        tools: Without `run`, the tools that the model may call.
        model: Without `run`, a model of its own.
        read_only: Whether `run` has no side effects. If so, it is run again after a crash, and the policy may try it.

    Raises:
        InputError: The name or description is not valid, or `run` is given with `instructions`, `tools` or `model`.

    Example:
        >>> rates = Agent("rates", "knows shipping prices", lambda brief: "Shipping costs $3.", read_only=True)
        >>> graph = build_graph(agents=[rates])
    """

    name: str
    description: str
    run: Callable[[str], Any] | Runnable[Any, Any] | None = None
    _: KW_ONLY
    instructions: str = ""
    tools: Sequence[BaseTool | Callable[..., Any]] = ()
    model: str | BaseChatModel | None = None
    read_only: bool = False

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z][\w-]{0,63}", self.name, re.ASCII):
            raise InputError(f"An agent's name is a letter, then letters, digits, _ or -. {self.name!r} is not.")
        if not self.description.strip():
            raise InputError(f"The agent {self.name} needs a description: the manager chooses by it.")
        if self.run is not None and not (callable(self.run) or isinstance(self.run, Runnable)):
            raise InputError(f"The agent {self.name} cannot run a {type(self.run).__name__}. Compile the graph first.")
        if self.run is not None and (self.instructions or self.tools or self.model):
            raise InputError(f"The agent {self.name} has `run`, so it takes no instructions, tools or model.")

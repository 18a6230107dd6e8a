"""Build the team's graph."""

import contextvars
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from langchain_core.language_models import BaseChatModel
from langchain_core.tools import BaseTool
from langgraph.store.base import BaseStore
from langgraph.types import Checkpointer
from pydantic import BaseModel, RootModel

from evomagentic.agents import team
from evomagentic.agents.critic_record import record_keepers
from evomagentic.agents.manager import MANAGER
from evomagentic.backends.models.pool import ModelPool, ModelSpec
from evomagentic.backends.storage.home import Home
from evomagentic.backends.web.visits import Web
from evomagentic.core.agent import Agent
from evomagentic.core.errors import InputError
from evomagentic.core.importing import imported
from evomagentic.core.learner import TEACHER, Learner
from evomagentic.core.ledgers import ASSISTANT, OUTRIGHT, SKILL_WRITER, VISION
from evomagentic.core.result import Result
from evomagentic.core.settings import ON_THIS_MACHINE, UNATTENDED, Settings
from evomagentic.core.task import Task
from evomagentic.core.tool_spec import is_read_only
from evomagentic.graph.compiled import Graph
from evomagentic.graph.wiring import STEPS, wire
from evomagentic.learning.learners import learning_of
from evomagentic.learning.outcomes import use_home
from evomagentic.learning.service import LearningService
from evomagentic.learning.steps import CHEAP
from evomagentic.runtime.services import Services

_RESERVED = {*STEPS, MANAGER, CHEAP, OUTRIGHT, VISION, "review_plan", "intake", "ask_user"}


def build_graph(
    model: str | BaseChatModel | Mapping[str, str | BaseChatModel] | None = None,
    *,
    settings: Settings | None = None,
    agents: Sequence[Agent] = (),
    tools: Sequence[BaseTool | Callable[..., Any]] = (),
    learners: Sequence[Learner] = (),
    checkpointer: Checkpointer = None,
    store: BaseStore | None = None,
    response_format: type[BaseModel] | None = None,
) -> Graph:
    """Build the agents as a compiled LangGraph graph, which takes `messages` and gives `messages` and a `result`.

    Raises:
        InputError: A model, tool, agent or learner cannot be used as given. It is a `ValueError`.

    Example:
        >>> graph = build_graph("anthropic:claude-sonnet-5-5", tools=[look_up_order, refund])
        >>> graph.invoke({"messages": [("user", "Refund order 7.")]})["result"].answer

    Args:
        model: `local`, `provider:model` or a LangChain chat model. To give each role its own, pass a dict with the
            keys `default`, `assistant`, `cheap`, `manager` or an agent's name. By default, the one in the settings.
        settings: The operator's settings. By default, those of the environment and `evomagentic.toml`.
        agents: Your own agents, which join the built-in ones.
        tools: Your own tools, for the assistant, the coder and the researcher. A tool is assumed to write
            unless `settings.read_only` names it, or its `metadata` has `"read_only": True`.
        learners: Your own learners, which are asked after the built-in ones that `settings.learn` turns on.
        checkpointer: Needed for follow-up turns, and to go on after a pause or a crash. A subgraph uses its parent's.
        store: A LangGraph store for your tools, which find it in their runtime. A subgraph uses its parent's.
        response_format: A pydantic model. The answer is validated against it and given as `result.data`.
    """
    services = provide(model, settings or Settings(), agents, tools, response_format, learners, waits=False)
    use_home(services.home, services.settings)
    return compile_graph(services, checkpointer, store)


def provide(
    model: ModelSpec | Mapping[str, ModelSpec] | None,
    settings: Settings,
    agents: Sequence[Agent] = (),
    tools: Sequence[BaseTool | Callable[..., Any]] = (),
    response_format: type[BaseModel] | None = None,
    learners: Sequence[Learner] = (),
    waits: bool = True,
) -> Services:
    """Validate the arguments and build the `Services` that all runs of a graph share.

    With `waits` false, a run searches memory by words while the embedding model loads, instead of waiting for it.
    """
    if response_format is not None and not (
        isinstance(response_format, type) and issubclass(response_format, BaseModel)
    ):
        raise InputError(f"response_format must be a subclass of pydantic's BaseModel, not {response_format!r}.")
    if response_format is not None and issubclass(response_format, RootModel):
        raise InputError(
            "response_format needs named fields. Put the value of your RootModel in a field of a BaseModel."
        )
    own = [
        replace(agent, tools=_declared(team.as_tools(agent.tools), settings)) if isinstance(agent, Agent) else agent
        for agent in (*imported(settings.agents), *agents)
    ]
    shared = _declared(team.shared_tools([*imported(settings.tools), *tools], settings), settings)
    members = team.assemble(own, settings.drop_agents, bool(shared), settings.asks)
    team.check_approvals(settings, members, shared)
    if taken := _RESERVED & members.keys():
        raise InputError(f"An agent cannot be named {taken.pop()}, which is a part of the graph. Rename it.")
    roles: dict[str, ModelSpec] = {**settings.role_models, **{agent.name: agent.model for agent in own if agent.model}}
    roles |= model if isinstance(model, Mapping) else {} if model is None else {"default": model}
    main = roles.pop("default", settings.model)
    if isinstance(main, str):
        settings = settings.model_copy(update={"model": main})
    known = dict.fromkeys([ASSISTANT, CHEAP, MANAGER, VISION, *(member.name for member in team.BUILT_IN), *members])
    if unknown := roles.keys() - known:
        raise InputError(f"There is no role {unknown.pop()!r} to give a model. The roles are {', '.join(known)}.")
    if (teacher := settings.teacher or roles.get("coder")) is not None:
        roles[TEACHER] = teacher
    if "coder" in roles:
        roles.setdefault(SKILL_WRITER, roles["coder"])
    if settings.cheap_model:
        roles.setdefault(CHEAP, settings.cheap_model)
    models, home = ModelPool(main, roles, settings), Home.of(settings)
    if (cheap := roles.get(CHEAP)) is not None:
        name = cheap if isinstance(cheap, str) else models.for_role(CHEAP).model.spec
        settings = settings.model_copy(update={"cheap_model": name})
    given = [*imported(settings.learners), *learners]
    learning = learning_of(home, settings, [*given, *record_keepers(settings)], waits)
    search = team.as_tools(imported([settings.search_tool])) if settings.web and settings.search_tool else []
    return Services(
        settings,
        models,
        home,
        members,
        learning,
        shared,
        web=Web(settings, next(iter(search), None)) if settings.web else None,
        reaches_out=bool(own or shared or settings.web),
        response_format=response_format,
        practise=_practise,
        harmless=team.harmless(members, shared, settings.read_only),
        needs_team=team.is_needed(settings, members, given),
    )


def _declared(tools: Sequence[BaseTool], settings: Settings) -> list[BaseTool]:
    """Return the tools, with a marked copy of each one that the `read_only` setting names."""
    return [
        tool.model_copy(update={"metadata": {**(tool.metadata or {}), "read_only": True}})
        if is_read_only(tool, settings.read_only) and not is_read_only(tool)
        else tool
        for tool in tools
    ]


def _practise(services: Services, settings: Settings, task: Task) -> Result:
    """Run a task for a learner, in a temporary home and without the user's tools or agents."""
    with tempfile.TemporaryDirectory(prefix="evomagentic-", ignore_cleanup_errors=True) as folder:
        settings = settings.model_copy(
            update={
                "home": Path(folder),
                **ON_THIS_MACHINE,
                "allowed_folders": None,
                "approve": (),
                "team": "always",
                **UNATTENDED,
            }
        )
        home = Home.of(settings)
        alone = Services(settings, services.models, home, team.assemble((), (), False), LearningService(home))
        given: Any = {"messages": [("user", task.text)], "files": [str(path) for path in task.files]}
        try:
            # An empty context keeps this run out of the calling run's checkpoints and streams.
            return cast(Result, contextvars.Context().run(compile_graph(alone, None).invoke, given)["result"])
        finally:
            alone.home.database.close()


def compile_graph(services: Services, checkpointer: Checkpointer, store: BaseStore | None = None) -> Graph:
    graph = wire(services).compile(checkpointer, store=store, name="evomagentic")
    graph.__class__ = Graph  # `compile` takes no subclass.
    return cast(Graph, graph)

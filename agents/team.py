"""Put the team together from the built-in agents and the user's own agents and tools."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from langchain_core.tools import BaseTool, tool

from evomagentic.agents.coder import Coder
from evomagentic.agents.critic import Critic
from evomagentic.agents.custom_agent import CustomAgent
from evomagentic.agents.members import FileManager, MemorySearch, Planner, Researcher, SkillWriter, UserProxy
from evomagentic.agents.tester import Tester
from evomagentic.agents.tools import workspace
from evomagentic.backends.mcp_servers import server_tools
from evomagentic.core.agent import Agent
from evomagentic.core.errors import InputError
from evomagentic.core.learner import Learner
from evomagentic.core.settings import Settings
from evomagentic.core.tool_spec import is_read_only
from evomagentic.runtime.approval_rules import SIDE_EFFECTS, rule_of
from evomagentic.runtime.member import TeamMember

BUILT_IN: tuple[TeamMember, ...] = (
    Researcher(),
    Coder(),
    FileManager(),
    Tester(),
    Critic(),
    Planner(),
    MemorySearch(),
    SkillWriter(),
)


def assemble(
    agents: Sequence[Agent], dropped: Sequence[str], has_tools: bool, asks: bool = False
) -> dict[str, TeamMember]:
    team = {member.name: member for member in BUILT_IN}
    if unknown := [name for name in dropped if name not in team]:
        raise InputError(f"Cannot drop {unknown[0]!r}: the built-in agents are {', '.join(team)}.")
    team = {name: member for name, member in team.items() if name not in dropped}
    team |= {UserProxy.name: UserProxy()} if asks else {}
    for agent in agents:
        if not isinstance(agent, Agent):
            raise InputError(f"An agent is Agent(name, description, run), not a {type(agent).__name__}.")
        if isinstance(team.get(agent.name), CustomAgent):
            raise InputError(f"Two agents are named {agent.name}. Rename one.")
        team[agent.name] = CustomAgent(agent, as_tools(agent.tools))
    generalists = any(type(member) in (Coder, Researcher) for member in team.values())
    if not generalists and not agents:
        raise InputError("Without the coder and the researcher nobody could start a task. Keep one, or add an agent.")
    if has_tools and not generalists:
        raise InputError("`tools` go to the built-in coder and researcher, and both are gone. Use Agent(tools=...).")
    return team


def is_needed(settings: Settings, team: Mapping[str, TeamMember], learners: Sequence[Any]) -> bool:
    """Whether tasks go straight to the manager, because the assistant would bypass something that the user set up."""
    workers = [member for member in BUILT_IN if isinstance(member, Researcher | Coder | FileManager)]
    changed = any(team.get(member.name) is not member for member in workers)
    approved = any(rule_of(entry).names(member.name) for member in workers for entry in settings.approve)
    reroutes = (getattr(one if isinstance(one, type) else type(one), "reroute", None) for one in learners)
    return changed or approved or any(hook is not Learner.reroute for hook in reroutes)


def harmless(team: Mapping[str, TeamMember], shared: Sequence[BaseTool], read_only: Sequence[str]) -> set[str]:
    """Return the names of the agents that can reach none of the user's tools or code with side effects."""
    safe = all(is_read_only(made, read_only) for made in shared)
    return {
        name
        for name, member in team.items()
        if (member.harmless if isinstance(member, CustomAgent) else safe or not isinstance(member, Coder | Researcher))
        and not isinstance(member, UserProxy)
    }


def as_tools(given: Iterable[Any]) -> list[BaseTool]:
    tools: dict[str, BaseTool] = {}
    for item in given:
        if not isinstance(item, BaseTool) and not (callable(item) and item.__doc__):
            raise InputError(f"A tool is a LangChain tool or a function with a docstring, and {item!r} is neither.")
        made = item if isinstance(item, BaseTool) else tool(item)
        if made.name in tools:
            raise InputError(f"Two tools are named {made.name}. Rename one.")
        tools[made.name] = made
    return list(tools.values())


def shared_tools(given: Iterable[Any], settings: Settings) -> list[BaseTool]:
    """Tools for the coder and the researcher, who have the built-in ones too."""
    tools = as_tools(given)
    if taken := [made.name for made in tools if made.name in _built_in_tools(settings)]:
        raise InputError(f"A built-in tool is named {taken[0]}. Rename yours, or give it to an Agent of your own.")
    names = {*_built_in_tools(settings), *(made.name for made in tools)}
    return tools + (server_tools(settings.mcp, names, settings.request_timeout) if settings.mcp else [])


def _built_in_tools(settings: Settings) -> frozenset[str]:
    return workspace.NAMES | workspace.WEB_NAMES if settings.web else workspace.NAMES


def check_approvals(settings: Settings, team: Mapping[str, TeamMember], shared: Sequence[BaseTool]) -> None:
    """Reject an `approve` entry that names no tool, agent or argument, since a typo would let calls through."""
    tools = [*shared, *(made for member in team.values() if isinstance(member, CustomAgent) for made in member.tools)]
    names = {*team, *_built_in_tools(settings), *(made.name for made in tools)}
    for entry in (entry for entry in settings.approve if entry != SIDE_EFFECTS):
        rule = rule_of(entry)
        if not any(map(rule.names, names)):
            raise InputError(f"--approve {entry} names no tool or agent. There are: {', '.join(sorted(names))}.")
        if any(map(rule.names, _built_in_tools(settings))):
            continue
        declared = {argument for made in tools if rule.names(made.name) for argument in made.args}
        if unknown := rule.arguments - declared:
            has = f"It has: {', '.join(sorted(declared))}" if declared else "It has none"
            raise InputError(f"--approve {entry}: {rule.pattern} has no argument {min(unknown)}. {has}.")

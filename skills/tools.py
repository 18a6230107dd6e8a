"""A skill as a tool, for an agent that is at work on a larger task."""

from collections.abc import Callable, Mapping
from typing import Any

from langchain_core.tools import BaseTool, StructuredTool

from evomagentic.core.learner import Workshop
from evomagentic.skills.preconditions import check_inputs
from evomagentic.skills.running import perform
from evomagentic.skills.skill import Skill
from evomagentic.skills.wording import DeclinedError


def as_tool(skill: Skill, attachments: Callable[[], Mapping[str, bytes]], workshop: Workshop) -> BaseTool:
    """The agent vouches for the wording. The values and the files are still held to the preconditions."""
    known = skill.preconditions

    def run(**given: Any) -> str:
        try:
            files = attachments() if any(known.profile.layouts) else {}
            arguments = {parameter.name: parameter.read(given[parameter.name]) for parameter in skill.parameters}
            check_inputs(skill, arguments, files)
        except KeyError as error:
            return f"Error: {error} is missing."
        except (DeclinedError, ValueError) as error:
            return f"The skill does not take this, since {error}. Work it out another way."
        answer, fault, _ = perform(skill, arguments, files, workshop)
        return answer or f"The skill failed: {fault}"

    properties = {p.name: {"type": p.type, "description": p.description or f"The {p.name}."} for p in skill.parameters}
    return StructuredTool(
        name=f"skill_{skill.name.replace('-', '_')}"[:64],
        description=skill.description,
        args_schema={"type": "object", "properties": properties, "required": list(properties)},
        func=run,
        metadata={"read_only": True},
    )

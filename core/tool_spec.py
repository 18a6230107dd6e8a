"""A tool's description as data, for learners and traces."""

from collections.abc import Collection, Iterable, Mapping
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

if TYPE_CHECKING:
    from langchain_core.tools import BaseTool

_MOST_KEPT = 4096
_functions: dict[tuple[str, str, int], tuple[Any, dict[str, Any]]] = {}


class ToolSpec(BaseModel, frozen=True):
    """One of the user's tools, as a model is told of it."""

    name: str
    description: str = ""
    parameters: dict[str, Any] = {}
    """The JSON schema of its arguments."""
    read_only: bool = False
    """Whether it has no side effects, by its own metadata, MCP's hint or the `read_only` setting."""
    needs_approval: bool = False
    """Whether a call may wait for a person, or counts against a limit that the app has set for this tool."""
    return_direct: bool = False
    """Whether its result ends the request, as the reply."""

    @classmethod
    def of(cls, tool: Any, read_only: Collection[str] = ()) -> "ToolSpec":
        """Describe a LangChain tool, a function, or a tool's definition in OpenAI's, Anthropic's or MCP's form.

        `read_only` is the setting of that name: tools' names, or patterns such as `get_*`.
        """
        if isinstance(tool, ToolSpec):
            is_new = not tool.read_only and _is_listed(tool.name, read_only)
            return tool.model_copy(update={"read_only": True}) if is_new else tool
        if isinstance(tool, Mapping):
            function, marks = tool.get("function", tool), tool.get("annotations") or tool.get("metadata")
        else:
            function, marks = function_of(tool), getattr(tool, "metadata", None)
        schemas = (function.get(key) for key in ("parameters", "input_schema", "inputSchema"))
        return cls(
            name=function["name"],
            description=function.get("description") or "",
            parameters=next(filter(None, schemas), {}),
            read_only=says_read_only(marks) or _is_listed(function["name"], read_only),
            return_direct=getattr(tool, "return_direct", False),
        )


def specs_of(tools: Iterable[Any], read_only: Collection[str] = ()) -> tuple[ToolSpec, ...]:
    """Describe the tools that the app runs. Those that a provider runs itself, such as its web search, are left out."""
    own = (
        tool
        for tool in tools
        if not isinstance(tool, dict)
        or (tool.get("type") in (None, "function", "custom") and "name" in tool.get("function", tool))
    )
    return tuple(ToolSpec.of(tool, read_only) for tool in own)


def function_of(tool: Any) -> dict[str, Any]:
    """What a model is told of a LangChain tool or a function. It takes a millisecond to work out, so it is cached."""
    from langchain_core.utils.function_calling import convert_to_openai_function

    schema = getattr(tool, "args_schema", tool) or type(tool)
    key = (getattr(tool, "name", ""), getattr(tool, "description", ""), id(schema))
    if (known := _functions.get(key)) is None:
        if len(_functions) > _MOST_KEPT:
            _functions.clear()
        known = _functions[key] = schema, convert_to_openai_function(tool)  # Holding the schema keeps its id.
    return known[1]


def is_read_only(tool: "BaseTool", read_only: Collection[str] = ()) -> bool:
    """Whether the tool's metadata, or the `read_only` setting, declares that it has no side effects."""
    return says_read_only(tool.metadata) or _is_listed(tool.name, read_only)


def says_read_only(metadata: Mapping[str, Any] | None) -> bool:
    return bool(metadata and (metadata.get("read_only") or metadata.get("readOnlyHint")))


def _is_listed(name: str, patterns: Collection[str]) -> bool:
    return name in patterns or any("*" in pattern and fnmatchcase(name, pattern) for pattern in patterns)

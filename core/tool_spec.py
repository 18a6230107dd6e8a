"""A tool's description as data, for learners and traces."""

from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

if TYPE_CHECKING:
    from langchain_core.tools import BaseTool


class ToolSpec(BaseModel, frozen=True):
    """One of the user's tools, as a model is told of it."""

    name: str
    description: str = ""
    parameters: dict[str, Any] = {}
    """The JSON schema of its arguments."""
    read_only: bool = False
    """It has no side effects, by its own metadata, MCP's hint or the `read_only` setting."""
    needs_approval: bool = False
    """A call of it may wait for a person."""
    return_direct: bool = False
    """Its result ends the request, as the reply."""

    @classmethod
    def of(cls, tool: "BaseTool") -> "ToolSpec":
        """Describe a LangChain tool. This takes about a millisecond, so keep the result."""
        from langchain_core.utils.function_calling import convert_to_openai_tool

        function, marks = convert_to_openai_tool(tool)["function"], tool.metadata or {}
        return cls(
            name=tool.name,
            description=function.get("description", ""),
            parameters=function.get("parameters", {}),
            read_only=bool(marks.get("read_only") or marks.get("readOnlyHint")),
        )

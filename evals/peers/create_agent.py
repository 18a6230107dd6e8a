"""LangChain's `create_agent` as a condition: one agent with the same model, sandbox and tools, and nothing else."""

from collections.abc import Sequence
from typing import Any

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langchain_core.utils.function_calling import convert_to_openai_function
from langgraph.errors import GraphRecursionError

from evomagentic.agents.tool_loop import MOST_CALLS
from evomagentic.agents.tools.workspace import described
from evomagentic.backends.models.content import text_of
from evomagentic.backends.models.prompt import Prompt, Request
from evomagentic.core.clipping import clip, storable
from evomagentic.core.errors import LimitReachedError
from evomagentic.core.task import Task
from evomagentic.core.templates import render
from evomagentic.evals.condition import Attempt, Condition
from evomagentic.evals.controls import BaselineRun
from evomagentic.runtime.run import LONGEST_OUTPUT


class CreateAgent(Condition):
    def attempt(self, task: Task) -> Attempt:
        run = BaselineRun(self.services, task)

        @tool
        def run_python(code: str) -> str:
            """Run a Python program, and see what it prints."""
            return clip(storable(described(run.sandbox.run_python(code, run.workspace, run.limits))), LONGEST_OUTPUT)

        agent = create_agent(_EvaluationModel(run=run), list(self.services.tools) or [run_python])
        given: Any = {"messages": [("user", render("evals/peers/task", task=task, surroundings=run.surroundings))]}
        messages: list[BaseMessage] = []
        try:
            for state in agent.stream(given, {"recursion_limit": 2 * MOST_CALLS}, stream_mode="values"):
                messages = state["messages"]
        except (LimitReachedError, GraphRecursionError) as error:
            return Attempt("", "incomplete", str(error).partition("\n")[0], transcript=_transcript(messages))
        return Attempt(messages[-1].text, transcript=_transcript(messages))


def _transcript(messages: Sequence[BaseMessage]) -> list[tuple[str, str]]:
    return [(m.type, f"{text_of(m)}{getattr(m, 'tool_calls', None) or ''}") for m in messages[1:]]


class _EvaluationModel(BaseChatModel):
    """Sends the agent's requests through the evaluation, which counts and caches them."""

    run: Any

    @property
    def _llm_type(self) -> str:
        return "evaluation"

    def bind_tools(self, tools: Sequence[Any], **options: Any) -> Any:
        return self.bind(functions=tuple(map(convert_to_openai_function, tools)))

    def _generate(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **bound: Any
    ) -> ChatResult:
        reply = self.run.call("agent", Request(Prompt(exchange=tuple(messages)), None, bound["functions"], True))
        message = reply.message.model_copy(update={"id": None}) if reply.message.tool_calls else AIMessage(reply.text)
        return ChatResult(generations=[ChatGeneration(message=message)])

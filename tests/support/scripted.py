"""A chat model that gives prepared replies, and the replies that the team's roles give."""

import json

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from pydantic import Field

from evomagentic import Settings, build_graph


class Scripted(BaseChatModel):
    """Each reply is text, a message, an error to raise, or a function of the messages. A call costs 100 + 10 tokens."""

    replies: list
    requests: list = Field(default_factory=list)

    @property
    def _llm_type(self):
        return "scripted"

    def _generate(self, messages, stop=None, run_manager=None, **kwargs):
        self.requests.append(messages)
        if not self.replies:
            raise ScriptEndedError(f"No reply is left for:\n{messages[-1].text}")
        reply = self.replies.pop(0)
        reply = reply(messages) if callable(reply) else reply
        if isinstance(reply, BaseException):
            raise reply
        message = AIMessage(reply) if isinstance(reply, str) else reply.model_copy()
        message.usage_metadata = {"input_tokens": 100, "output_tokens": 10, "total_tokens": 110}
        return ChatResult(generations=[ChatGeneration(message=message)])

    def sent(self, number):
        """The text of one request."""
        return "\n".join(message.text for message in self.requests[number])


class ScriptEndedError(BaseException):
    """Not an Exception, which a run would take for an outage."""


class Native(Scripted):
    """The same, with native tool calls."""

    offered: list = Field(default_factory=list)

    def bind_tools(self, tools, **kwargs):
        self.offered.append([tool["function"] for tool in tools])
        return self


def script(*replies):
    return Scripted(replies=list(replies))


def native(*replies):
    return Native(replies=list(replies))


def plan(*steps, **facts):
    """Steps are agents' names, or `name: instruction`."""
    pairs = [step.split(": ", 1) if ": " in step else (step, f"Step {n}.") for n, step in enumerate(steps, 1)]
    return json.dumps({**facts, "steps": [{"agent": agent, "instruction": text} for agent, text in pairs]})


def done(answer):
    return json.dumps({"done": True, "answer": answer})


def onward(agent, instruction, progressing=True, in_loop=False):
    fields = {"progressing": progressing, "in_loop": in_loop, "next_agent": agent, "instruction": instruction}
    return json.dumps({"done": False, **fields})


def passed(review="It holds."):
    return json.dumps({"review": review, "passed": True})


def rejected(review):
    return json.dumps({"review": review, "passed": False})


def program(code):
    return f"```python\n{code}\n```"


def call(tool, /, **arguments):
    return AIMessage("", tool_calls=[{"name": tool, "args": arguments, "id": f"call_{tool}"}])


def solved(answer="42"):
    """The four replies of a task that the researcher solves at once."""
    return [plan("researcher"), f"It comes to {answer}.", done(answer), passed()]


def solve(model, task="What is 6 times 7?", *, settings=None, build=None, context=None, **given):
    """Run a task through the compiled graph, and give the result."""
    graph = build_graph(model, settings=Settings(**settings or {}), **build or {})
    return graph.invoke({"messages": [("user", task)], **given}, context=context)["result"]

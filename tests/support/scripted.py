"""A chat model that is scripted by role, and the replies that the team's roles give.

    model = script(plan("researcher"), "It is 42.", done("42"), passed())
    assert solve(model).answer == "42" and "It is 42." in model.sent("critic")

`support.roles` says how a reply is picked.
"""

import json
import re
import threading

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import ensure_config
from pydantic import Field

from evomagentic import Settings, build_graph
from support.roles import ReplyFor, Script, roles_of

_recording = threading.Lock()


class Scripted(BaseChatModel):
    """Each reply is text, a message, an error to raise, or a function of the messages. A call costs 100 + 10 tokens."""

    script: Script = Field(default_factory=Script)
    requests: list = Field(default_factory=list)

    @property
    def _llm_type(self):
        return "scripted"

    def invoke(self, input, config=None, **kwargs):
        return super().invoke(input, config, role=_stated_role(config), **kwargs)

    async def ainvoke(self, input, config=None, **kwargs):
        return await super().ainvoke(input, config, role=_stated_role(config), **kwargs)

    def _generate(self, messages, stop=None, run_manager=None, role=None, **kwargs):
        return ChatResult(generations=[ChatGeneration(message=self._message(messages, role))])

    def _stream(self, messages, stop=None, run_manager=None, role=None, **kwargs):
        message = self._message(messages, role)
        for word in re.findall(r"\s*\S+\s*", message.text):
            yield ChatGenerationChunk(message=AIMessageChunk(word))
        chunks = [
            {"name": call["name"], "args": json.dumps(call["args"]), "id": call["id"], "index": place}
            for place, call in enumerate(message.tool_calls)
        ]
        last = AIMessageChunk("", tool_call_chunks=chunks, usage_metadata=message.usage_metadata)
        yield ChatGenerationChunk(message=last)

    def _message(self, messages, role):
        with _recording:
            self.requests.append(messages)
            number, reply = len(self.requests), self.script.reply_to(roles_of(text_of(messages), role))
        reply = self._called(reply, messages) if callable(reply) else reply
        if isinstance(reply, BaseException):
            raise reply
        message = AIMessage(str(reply)) if isinstance(reply, str) else reply.model_copy(deep=True)
        for place, call in enumerate(message.tool_calls):
            call["id"] = f"call_{number}_{place}"
        message.usage_metadata = {"input_tokens": 100, "output_tokens": 10, "total_tokens": 110}
        return message

    def _called(self, reply, messages):
        return reply(messages)

    def to(self, role):
        """The requests that a role made, each a list of messages."""
        return [self.requests[place] for place in self.script.places(role)]

    def asked(self, role):
        """The same, each as text."""
        return [text_of(messages) for messages in self.to(role)]

    def sent(self, role, number=0):
        """The text of one of a role's requests."""
        return text_of(self.requests[role]) if isinstance(role, int) else self.asked(role)[number]

    @property
    def texts(self):
        """Every request, as text."""
        return [text_of(messages) for messages in self.requests]

    @property
    def says(self):
        return self.script.says

    @property
    def roles(self):
        """The finest role of each request, such as `plan`."""
        return [finest for finest, _ in self.script.asked]

    @property
    def order(self):
        """The broad role of each request, such as `manager`."""
        return [broad for _, broad in self.script.asked]


class Native(Scripted):
    """The same, with native tool calls."""

    tools: list = Field(default_factory=list)

    def bind_tools(self, tools, **kwargs):
        self.tools.append([tool["function"] if isinstance(tool, dict) else {"name": tool.name} for tool in tools])
        return self

    @property
    def offered(self):
        """The names of the tools, for each request that had any."""
        return [[tool["name"] for tool in tools] for tools in self.tools]


class ScriptedOnText(Scripted):
    """The same, where a function is given the request's text."""

    def _called(self, reply, messages):
        return reply(text_of(messages))


def _stated_role(config):
    tags = (config or {}).get("tags") or ensure_config().get("tags", ())
    return next((tag.removeprefix("role:") for tag in tags if tag.startswith("role:")), None)


def text_of(messages):
    return "\n".join(message.text for message in messages)


def results_in(messages):
    return [message.text for message in messages if message.type == "tool"]


def script(*replies, **says):
    return Scripted(script=Script(*replies, **says))


def native(*replies, **says):
    return Native(script=Script(*replies, **says))


def on_text(**says):
    return ScriptedOnText(script=Script(**says))


def one_agent(name):
    """The plan that gives one agent the whole task. If that goes well, no progress call follows."""
    return ReplyFor("plan", json.dumps({"one_agent": True, "agent": name}))


def exact_plan(*steps, **facts):
    """Steps are agents' names, or `name: instruction`."""
    pairs = [step.split(": ", 1) if ": " in step else (step, f"Step {n}.") for n, step in enumerate(steps, 1)]
    listed = [{"agent": agent, "instruction": text} for agent, text in pairs]
    return ReplyFor("plan", json.dumps({**facts, "steps": listed}))


def plan(*steps, **facts):
    """A plan with a progress call after every turn. That takes two agents, so one alone is given a spare step."""
    agents = {step.split(": ")[0] for step in steps}
    if len(agents) == 1 and agents != {"user"}:
        steps += ("coder: Go over it." if agents == {"researcher"} else "researcher: Go over it.",)
    return exact_plan(*steps, **facts)


def done(answer):
    return ReplyFor("progress", json.dumps({"done": True, "answer": answer}))


def onward(agent, instruction, progressing=True, in_loop=False):
    fields = {"progressing": progressing, "in_loop": in_loop, "next_agent": agent, "instruction": instruction}
    return ReplyFor("progress", json.dumps({"done": False, **fields}))


def passed(review="It holds."):
    return ReplyFor("critic", json.dumps({"review": review, "passed": True}))


def rejected(review):
    return ReplyFor("critic", json.dumps({"review": review, "passed": False}))


def program(code):
    return f"```python\n{code}\n```"


def call(tool, /, **arguments):
    return calls((tool, arguments))


def calls(*pairs):
    """One message that asks for several calls, each a pair of a name and arguments."""
    return AIMessage("", tool_calls=[{"name": name, "args": arguments, "id": "call"} for name, arguments in pairs])


def solved(answer="42"):
    """The replies of a task that the researcher solves at once."""
    return [plan("researcher"), f"It comes to {answer}.", done(answer), passed()]


def solve(model, task="What is 6 times 7?", *, settings=None, build=None, context=None, **given):
    """Run a task through the compiled graph, and give the result."""
    graph = build_graph(model, settings=Settings(**settings or {}), **build or {})
    return graph.invoke({"messages": [("user", task)], **given}, context=context)["result"]

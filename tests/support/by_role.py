"""A chat model that is scripted by role, with native tool calls and streaming."""

import json
import re

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import ensure_config
from pydantic import Field

from support.scripted import ScriptEndedError


class ByRole(BaseChatModel):
    """A role has a list of replies, or a function of the messages. A call that names none is `agent`."""

    roles: dict
    requests: list = Field(default_factory=list)
    offered: list = Field(default_factory=list)

    @property
    def _llm_type(self):
        return "by-role"

    def bind_tools(self, tools, **kwargs):
        self.offered.append([tool["function"]["name"] if isinstance(tool, dict) else tool.name for tool in tools])
        return self

    def invoke(self, input, config=None, **kwargs):
        return super().invoke(input, config, role=_role(config), **kwargs)

    async def ainvoke(self, input, config=None, **kwargs):
        return await super().ainvoke(input, config, role=_role(config), **kwargs)

    def _reply(self, messages, role):
        self.requests.append((role, messages))
        script = self.roles.get(role)
        if not script:
            raise ScriptEndedError(f"No reply is left for the {role}:\n{messages[-1].text}")
        reply = script(messages) if callable(script) else script.pop(0)
        message = AIMessage(reply) if isinstance(reply, str) else reply.model_copy(deep=True)
        for place, call in enumerate(message.tool_calls):
            call["id"] = f"call_{len(self.requests)}_{place}"
        message.usage_metadata = {"input_tokens": 100, "output_tokens": 10, "total_tokens": 110}
        return message

    def _generate(self, messages, stop=None, run_manager=None, role=None, **kwargs):
        return ChatResult(generations=[ChatGeneration(message=self._reply(messages, role))])

    def _stream(self, messages, stop=None, run_manager=None, role=None, **kwargs):
        message = self._reply(messages, role)
        for word in re.findall(r"\S+\s*", message.text):
            yield ChatGenerationChunk(message=AIMessageChunk(word))
        calls = [{**call, "args": json.dumps(call["args"]), "index": n} for n, call in enumerate(message.tool_calls)]
        calls = [{key: call[key] for key in ("name", "args", "id", "index")} for call in calls]
        yield ChatGenerationChunk(
            message=AIMessageChunk("", tool_call_chunks=calls, usage_metadata=message.usage_metadata)
        )

    def to(self, role):
        """The requests that a role got, each a list of messages."""
        return [messages for name, messages in self.requests if name == role]

    def text_to(self, role, number=-1):
        return "\n".join(message.text for message in self.to(role)[number])

    @property
    def order(self):
        return [role for role, _ in self.requests]


def _role(config):
    tags = (config or {}).get("tags") or ensure_config().get("tags", ())
    return next((tag.removeprefix("role:") for tag in tags if tag.startswith("role:")), "agent")


def by_role(**roles):
    return ByRole(roles=roles)


def calls(*pairs):
    """One message that asks for several calls, each a pair of a name and arguments."""
    return AIMessage("", tool_calls=[{"name": name, "args": arguments, "id": "call"} for name, arguments in pairs])


def one_agent(name):
    return json.dumps({"one_agent": True, "agent": name})


def results_in(messages):
    return [message.text for message in messages if message.type == "tool"]

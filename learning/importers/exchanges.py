"""A model call as a log or a span records it: what the model was sent, and what it gave."""

import itertools
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from evomagentic.core.clipping import storable
from evomagentic.core.tool_spec import ToolSpec, specs_of
from evomagentic.core.usage import Usage
from evomagentic.learning.importers.messages import first, is_pair, object_of, read_message, text_in
from evomagentic.learning.importers.tokens import usage_in
from evomagentic.learning.messages import Message

_SYSTEM = ("system", "instructions", "system_instruction", "systemInstruction")
_RESPONSE_KEYS = ("messages", "output", "message", "choices", "candidates", "generations")
_MESSAGE_KEYS = frozenset({"role", "lc", "parts", "call_id", "messages", "choices", "message"})


@dataclass(kw_only=True)
class Exchange:
    """A request and its response. A record of a whole conversation is one with no response."""

    inputs: Sequence[Message] = ()
    outputs: Sequence[Message] = ()
    tools: tuple[ToolSpec, ...] = ()
    output_schema: dict[str, Any] | None = None
    model: str = ""
    usage: Usage | None = None
    response_id: str = ""
    previous_id: str = ""
    """The id of the response that this call continues. Under the Responses API, the provider holds those messages."""
    stored_in: str = ""
    """The id of the provider's conversation object, if that holds the earlier messages."""

    def read(self, request: Any, response: Any = None) -> None:
        """Parse a provider's or a framework's request and response. Either may also be just a list of messages."""
        asked = {**request, **_mapping(request.get("config"))} if isinstance(request, Mapping) else {}
        given = _mapping(response)
        self.model = storable(
            str(first(given, "model", "modelVersion") or first(asked, "model", "modelId") or self.model)
        )
        system = first(asked, *_SYSTEM) if "role" not in asked else None
        self.inputs = [Message("system", text_in(system))] if system else []
        self.inputs = [*self.inputs, *messages_in(request, ("messages", "input", "contents"), self.model)]
        if isinstance(response, str) and self.inputs[-1:] and self.inputs[-1].role != "assistant":
            response = {"role": "assistant", "content": response}
        self.outputs = messages_in(response, _RESPONSE_KEYS, self.model)
        self.tools = tools_in(first(asked, "tools", "functions") or _mapping(asked.get("toolConfig")).get("tools"))
        self.usage = usage_in(given, self.model) or next((one.usage for one in self.outputs if one.usage), None)
        self.response_id = str(given.get("id") or "")
        self.previous_id = str(first({**given, **asked}, "previous_response_id") or "")
        if "input" in asked:
            self.stored_in = str(_mapping(asked.get("conversation")).get("id") or asked.get("conversation") or "")
        self._read_format(asked)

    def _read_format(self, asked: Mapping[str, Any]) -> None:
        """Find the reply's schema: the response format, or the parameters of a single tool that is forced."""
        wanted = _mapping(asked.get("response_format") or _mapping(asked.get("text")).get("format"))
        schema = _mapping(wanted.get("json_schema", wanted)).get("schema")
        self.output_schema = object_of(schema, "the reply's fields") if schema else None
        forced = _mapping(asked.get("tool_choice"))
        if len(self.tools) == 1 and _mapping(forced.get("function", forced)).get("name") == self.tools[0].name:
            self.output_schema, self.tools = self.tools[0].parameters, ()
            self.outputs = [
                one._replace(text=json.dumps(one.calls[0].args, ensure_ascii=False), calls=())
                if len(one.calls) == 1
                else one
                for one in self.outputs
            ]

    @property
    def messages(self) -> list[Message]:
        return [*self.inputs, *self.outputs]

    def check_chain(self) -> None:
        if self.previous_id:
            raise ValueError(f"it continues the response {self.previous_id[:80]}, which is not among the traces")


def messages_in(payload: Any, keys: Sequence[str] = (), model: str = "") -> list[Message]:
    """Read a list of messages, a single message, or an object that has messages under one of `keys`."""
    if isinstance(payload, list):
        is_batch = len(payload) == 1 and isinstance(payload[0], list) and not is_pair(payload[0])
        return [message for item in (payload[0] if is_batch else payload) for message in read_message(item, model)]
    if not isinstance(payload, Mapping):
        return []
    if "role" in payload or "lc" in payload or ("content" in payload and "type" in payload):
        return read_message(payload, model)
    for key, value in ((key, payload[key]) for key in keys if payload.get(key)):
        if key in ("choices", "candidates", "generations"):
            choice = value[0][0] if isinstance(value[0], list) else value[0]
            return read_message(first(choice, "message", "content") or ["assistant", choice.get("text")], model)
        if isinstance(value, str):
            if key == "messages" or (key in ("input", "contents") and "model" in payload):
                return read_message(value)
        elif key == "messages" or _holds_messages(value) or payload.get("object") == "response":
            return messages_in(value, keys, model)
    return []


def _holds_messages(value: Any) -> bool:
    """Whether a value looks like messages. Keys such as `input` and `output` hold all sorts of things."""
    items = value if isinstance(value, list) else [value]
    return any(is_pair(item) or (isinstance(item, Mapping) and item.keys() & _MESSAGE_KEYS) for item in items)


def tools_in(definitions: Any) -> tuple[ToolSpec, ...]:
    """Read a list of tool definitions, or its JSON. The result is cached, since most calls offer the same tools."""
    return _tools(definitions if isinstance(definitions, str) else json.dumps(definitions)) if definitions else ()


@lru_cache(maxsize=64)
def _tools(text: str) -> tuple[ToolSpec, ...]:
    try:
        listed = [json.loads(one) if isinstance(one, str) else one for one in json.loads(text)]
    except (json.JSONDecodeError, TypeError):
        return ()  # Only names, or text that the exporter cut short. The report says which tools are unknown.
    functions: list[Mapping[str, Any]] = []
    for tool in map(_mapping, listed):
        if gemini := first(tool, "function_declarations", "functionDeclarations"):
            schemas = (first(one, "parameters", "parameters_json_schema", "parametersJsonSchema") for one in gemini)
            functions += [{**one, "parameters": _lowered(schema)} for one, schema in zip(gemini, schemas, strict=True)]
        elif bedrock := tool.get("toolSpec"):
            functions.append({**bedrock, "parameters": bedrock["inputSchema"]["json"]})
        else:
            functions.append(tool)
    return specs_of(object_of(function, "a tool's fields") for function in functions)


def _lowered(schema: Any) -> Any:
    """Convert Gemini's schema, which has types in capitals and null for empty fields, to JSON Schema."""
    if not isinstance(schema, Mapping):
        return schema
    fields = ((name, value) for name, value in schema.items() if value is not None)
    return {
        name: value.lower() if name == "type" and isinstance(value, str) else _lowered(value) for name, value in fields
    }


def join_chains(exchanges: Sequence[Exchange]) -> None:
    """Give each call that continues a stored response the earlier messages, which the provider held for it.

    Such a call names the response or the conversation, or starts with the result of one of the response's tool calls.
    Pass the calls oldest first, if that is known. A call whose chain is broken keeps its `previous_id`.
    """
    by_id = {one.response_id: one for one in exchanges if one.response_id}
    by_call = {call.id: one for one in exchanges for message in one.outputs for call in message.calls if call.id}
    users = Counter(call.id for one in exchanges for message in one.outputs for call in message.calls)
    before, latest = dict[int, Exchange](), dict[str, Exchange]()
    for one in exchanges:
        said = [message for message in one.inputs if message.role != "system"]
        answered = said[0].call_id if said and users[said[0].call_id] == 1 else ""
        earlier = by_id.get(one.previous_id) if one.previous_id else by_call.get(answered) or latest.get(one.stored_in)
        if earlier and not (one.response_id and earlier.response_id == one.response_id):
            before[id(one)] = earlier
        latest |= {one.stored_in: one} if one.stored_in else {}
    for one in exchanges:
        chain = [one]
        while earlier := before.pop(id(chain[-1]), None):
            chain.append(earlier)
        for earlier, later in itertools.pairwise(reversed(chain)):
            system = [message for message in later.inputs if message.role == "system"]
            held = [message for message in earlier.messages if message.role != "system" or not system]
            # Some instrumentations have put the earlier messages back themselves.
            if not any(message.role == "assistant" for message in later.inputs):
                later.inputs = [*system, *held, *(message for message in later.inputs if message.role != "system")]
            later.previous_id = earlier.previous_id


def _mapping(value: Any) -> Mapping[str, Any]:
    return value if isinstance(value, Mapping) else {}

"""One run of a library's agent, written out in each format that the importer reads.

The agent looks a loan up, charges a fee and renews the loan in one step, and replies. Each call's argument and each
result occurs nowhere else, so a test can tell from a file's text which of them it still records.
"""

import json

from langchain_core.load import dumpd
from langchain_core.messages import convert_to_messages

PROMPT, REQUEST, REPLY, MODEL = "You work at a library's desk.", "Renew my loan.", "It is renewed.", "gpt-4.1"
STEPS = [["find_loan"], ["charge_fee", "renew_loan"], []]
NAMES = [name for step in STEPS for name in step]
SCHEMA = {"type": "object", "properties": {"key": {"type": "string"}}}
FUNCTIONS = [{"name": name, "description": "A tool.", "parameters": SCHEMA} for name in NAMES]
OPENAI_TOOLS = [{"type": "function", "function": function} for function in FUNCTIONS]
READ, CACHED, WRITTEN = 1000, 800, 20
DOLLARS = (200 * 2 + CACHED * 0.5 + WRITTEN * 8) / 1e6
"""Of each model call."""


def args(name):
    return {"key": f"asked-{name}"}


def result(name):
    return f"gave-{name}"


def call_id(name):
    return f"call_{NAMES.index(name)}"


class Form:
    """How an API writes the user's message, the model's message of a step, and the results of a step's calls."""

    def __init__(self, user, said, results):
        self.user, self.said, self.results = user, said, results

    def before(self, number):
        return [self.user, *(one for step in STEPS[:number] for one in (*self.said(step), *self.results(step)))]

    def new_in(self, number):
        return self.results(STEPS[number - 1]) if number else [self.user]

    def whole(self):
        return [*self.before(2), *self.said([])]


def blocks_form(key, roles, text, call, returned):
    return Form(
        {"role": roles[0], key: [text(REQUEST)]},
        lambda step: [{"role": roles[1], key: [*map(call, step)] or [text(REPLY)]}],
        lambda step: [{"role": roles[2], key: [*map(returned, step)]}],
    )


def openai_call(name):
    return {"id": call_id(name), "type": "function", "function": {"name": name, "arguments": json.dumps(args(name))}}


OPENAI = Form(
    {"role": "user", "content": REQUEST},
    lambda step: [{"role": "assistant", **({"tool_calls": [*map(openai_call, step)]} if step else {"content": REPLY})}],
    lambda step: [{"role": "tool", "tool_call_id": call_id(name), "content": result(name)} for name in step],
)
RESPONSES = Form(
    OPENAI.user,
    lambda step: [
        {"type": "reasoning", "summary": []},
        *(
            {"type": "function_call", "id": f"fc_{n}", "call_id": call_id(n), **openai_call(n)["function"]}
            for n in step
        ),
        *(
            []
            if step
            else [{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": REPLY}]}]
        ),
    ],
    lambda step: [{"type": "function_call_output", "call_id": call_id(name), "output": result(name)} for name in step],
)
ANTHROPIC = blocks_form(
    "content",
    ("user", "assistant", "user"),
    lambda text: {"type": "text", "text": text},
    lambda name: {"type": "tool_use", "id": call_id(name), "name": name, "input": args(name)},
    lambda name: {"type": "tool_result", "tool_use_id": call_id(name), "content": result(name)},
)
GEMINI = blocks_form(
    "parts",
    ("user", "model", "user"),
    lambda text: {"text": text},
    lambda name: {"functionCall": {"name": name, "args": args(name)}, "thoughtSignature": "c2ln"},
    lambda name: {"functionResponse": {"name": name, "response": {"output": result(name)}}},
)
BEDROCK = blocks_form(
    "content",
    ("user", "assistant", "user"),
    lambda text: {"text": text},
    lambda name: {"toolUse": {"toolUseId": call_id(name), "name": name, "input": args(name)}},
    lambda name: {"toolResult": {"toolUseId": call_id(name), "content": [{"text": result(name)}]}},
)
VERCEL = blocks_form(
    "content",
    ("user", "assistant", "tool"),
    lambda text: {"type": "text", "text": text},
    lambda name: {"type": "tool-call", "toolCallId": call_id(name), "toolName": name, "input": args(name)},
    lambda name: {
        "type": "tool-result",
        "toolCallId": call_id(name),
        "output": {"type": "text", "value": result(name)},
    },
)
GENAI = blocks_form(
    "parts",
    ("user", "assistant", "tool"),
    lambda text: {"type": "text", "content": text},
    lambda name: {"type": "tool_call", "id": call_id(name), "name": name, "arguments": args(name)},
    lambda name: {"type": "tool_call_response", "id": call_id(name), "response": result(name)},
)
SYSTEM = {"role": "system", "content": PROMPT}


def chat_exchange(number):
    usage = {"prompt_tokens": READ, "completion_tokens": WRITTEN, "prompt_tokens_details": {"cached_tokens": CACHED}}
    return (
        {"model": MODEL, "messages": [SYSTEM, *OPENAI.before(number)], "tools": OPENAI_TOOLS},
        {"id": f"r{number}", "model": MODEL, "choices": [{"message": OPENAI.said(STEPS[number])[0]}], "usage": usage},
    )


def responses_exchange(number, **link):
    """With a `link` to what the provider holds, the request has only what is new."""
    usage = {"input_tokens": READ, "output_tokens": WRITTEN, "input_tokens_details": {"cached_tokens": CACHED}}
    given = RESPONSES.new_in(number) if link else RESPONSES.before(number)
    tools = [{"type": "function", **function} for function in FUNCTIONS]
    response = {"id": f"r{number}", "object": "response", "instructions": PROMPT, "usage": usage}
    return (
        {"model": MODEL, "instructions": PROMPT, "input": given, "tools": tools, **link},
        {**response, "output": RESPONSES.said(STEPS[number])},
    )


def chained_exchange(number):
    return responses_exchange(number, previous_response_id=f"r{number - 1}" if number else None)


def anthropic_exchange(number):
    tools = [{"name": name, "description": "A tool.", "input_schema": SCHEMA} for name in NAMES]
    usage = {"input_tokens": READ - CACHED, "cache_read_input_tokens": CACHED, "output_tokens": WRITTEN}
    request = {"model": MODEL, "system": PROMPT, "messages": ANTHROPIC.before(number), "tools": tools}
    return request, {"type": "message", **ANTHROPIC.said(STEPS[number])[0], "usage": usage}


def gemini_exchange(number):
    schema = {"type": "OBJECT", "properties": {"key": {"type": "STRING"}}}
    tools = [{"functionDeclarations": [{**function, "parameters": schema} for function in FUNCTIONS]}]
    usage = {"promptTokenCount": READ, "cachedContentTokenCount": CACHED, "candidatesTokenCount": 5}
    return (
        {"systemInstruction": {"parts": [{"text": PROMPT}]}, "contents": GEMINI.before(number), "tools": tools},
        {
            "modelVersion": MODEL,
            "candidates": [{"content": GEMINI.said(STEPS[number])[0]}],
            "usageMetadata": {**usage, "thoughtsTokenCount": WRITTEN - 5},
        },
    )


def bedrock_exchange(number):
    tools = [{"toolSpec": {"name": name, "description": "A tool.", "inputSchema": {"json": SCHEMA}}} for name in NAMES]
    usage = {"inputTokens": READ - CACHED, "cacheReadInputTokens": CACHED, "outputTokens": WRITTEN}
    request = {"modelId": MODEL, "system": [{"text": PROMPT}], "messages": BEDROCK.before(number)}
    return {**request, "toolConfig": {"tools": tools}}, {
        "output": {"message": BEDROCK.said(STEPS[number])[0]},
        "usage": usage,
    }


def call_log(exchange):
    return [dict(zip(("request", "response"), exchange(number), strict=True)) for number in range(3)]


def langchain_state():
    messages = convert_to_messages({"content": "", **message} for message in OPENAI.whole())
    for message in (message for message in messages if message.type == "ai"):
        counts = {"input_tokens": READ, "output_tokens": WRITTEN, "total_tokens": READ + WRITTEN}
        message.usage_metadata = {**counts, "input_token_details": {"cache_read": CACHED}}
        message.response_metadata = {"model_name": MODEL, "model_provider": "openai"}
    return messages


def pydantic_ai():
    usage = {"input_tokens": READ, "cache_read_tokens": CACHED, "output_tokens": WRITTEN}
    asked = {"kind": "request", "instructions": PROMPT}

    def part(kind, name, **more):
        return {"part_kind": kind, "tool_name": name, "tool_call_id": call_id(name), **more}

    def said(step):
        parts = [part("tool-call", name, args=args(name)) for name in step] or [{"part_kind": "text", "content": REPLY}]
        return [{"kind": "response", "parts": parts, "usage": usage, "model_name": MODEL}]

    return Form(
        {**asked, "parts": [{"part_kind": "user-prompt", "content": REQUEST}]},
        said,
        lambda step: [{**asked, "parts": [part("tool-return", name, content=result(name)) for name in step]}],
    ).whole()


def tree(root, model, tool=None):
    """A run's spans as (id, parent's id, second at which it starts, fields)."""
    spans = [("root", None, 0, root)]
    for number, step in enumerate(STEPS):
        spans.append((f"model{number}", "root", 10 * number + 1, model(number)))
        spans += [(name, "root", 10 * number + 5, tool(name)) for name in step if tool]
    return spans


def clock(second):
    return f"2026-03-01T09:00:{second:02}Z"


def typed(value):
    if isinstance(value, dict):
        return {"kvlistValue": {"values": [{"key": key, "value": typed(item)} for key, item in value.items()]}}
    if isinstance(value, list):
        return {"arrayValue": {"values": [*map(typed, value)]}}
    return {"intValue": str(value)} if isinstance(value, int) else {"stringValue": value}


def nanoseconds(second):
    return str((1_772_355_600 + second) * 10**9)


def otlp(spans):
    """As an SDK without structured attributes exports them: as JSON text."""
    listed = [
        {
            "traceId": "t1",
            "spanId": name,
            "parentSpanId": parent or "",
            "startTimeUnixNano": nanoseconds(second),
            "endTimeUnixNano": nanoseconds(second + 2),
            "attributes": [
                {"key": key, "value": typed(json.dumps(value) if isinstance(value, dict | list) else value)}
                for key, value in fields.items()
            ],
        }
        for name, parent, second, fields in spans
    ]
    return [{"resourceSpans": [{"scopeSpans": [{"spans": listed}]}]}]


def genai_call(number):
    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": MODEL,
        "gen_ai.response.id": f"r{number}",
        "gen_ai.usage.input_tokens": READ,
        "gen_ai.usage.cache_read.input_tokens": CACHED,
        "gen_ai.usage.output_tokens": WRITTEN,
        "gen_ai.tool.definitions": FUNCTIONS,
    }


def genai_content(inputs, outputs):
    return {
        "gen_ai.system_instructions": [{"type": "text", "content": PROMPT}],
        "gen_ai.input.messages": inputs,
        "gen_ai.output.messages": outputs,
    }


def genai_model(inputs):
    return lambda number: genai_call(number) | genai_content(inputs(number), GENAI.said(STEPS[number]))


def genai_tool(name):
    call = {"gen_ai.tool.call.id": call_id(name), "gen_ai.tool.call.arguments": args(name)}
    return {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": name,
        "gen_ai.tool.call.result": result(name),
        **call,
    }


def genai_agent(outputs):
    return {"gen_ai.operation.name": "invoke_agent", **genai_content([GENAI.user], outputs)}


def genai_twice():
    """The client makes a span of its own within the instrumentation's."""
    spans = tree({}, genai_model(GENAI.before))
    return otlp(spans + [(f"inner{n}", f"model{n}", 10 * n + 1, genai_call(n)) for n in range(3)])


def genai_apart():
    """With no span around them, each model call is a trace of its own."""
    (batch,) = otlp([(name, None, *rest) for name, _, *rest in tree({}, genai_model(GENAI.before))[1:]])
    for span in batch["resourceSpans"][0]["scopeSpans"][0]["spans"]:
        span["traceId"] = span["spanId"]
    return [batch]


def genai_logs(events):
    records = [
        {
            "traceId": "t1",
            "spanId": f"model{number}",
            "timeUnixNano": str(int(nanoseconds(10 * number)) + 10**6 * place),
        }
        | {"eventName": name, "body": typed(body), "attributes": typed(attributes)["kvlistValue"]["values"]}
        for number in range(3)
        for place, (name, body, attributes) in enumerate(events(number))
    ]
    return [*otlp(tree({}, genai_call)), {"resourceLogs": [{"scopeLogs": [{"logRecords": records}]}]}]


def message_events(number):
    for message in (SYSTEM, *OPENAI.before(number)):
        body = {"id" if key == "tool_call_id" else key: value for key, value in message.items() if key != "role"}
        yield f"gen_ai.{message['role']}.message", body, {}
    yield "gen_ai.choice", {"index": 0, "message": OPENAI.said(STEPS[number])[0]}, {}


def details_event(number):
    yield "gen_ai.client.inference.operation.details", {}, genai_model(GENAI.before)(number)


def flat(value, prefix):
    if not isinstance(value, dict | list):
        return {prefix: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {name: leaf for key, item in items for name, leaf in flat(item, f"{prefix}.{key}").items()}


def openinference_model(number, payloads=False):
    def wrapped(messages):
        return [{"message": {**m, "tool_calls": [{"tool_call": c} for c in m.get("tool_calls", ())]}} for m in messages]

    counts = {"prompt": READ, "completion": WRITTEN, "prompt_details": {"cache_read": CACHED}}
    llm = {
        "model_name": MODEL,
        "input_messages": wrapped([SYSTEM, *OPENAI.before(number)]),
        "output_messages": wrapped(OPENAI.said(STEPS[number])),
        "tools": [{"tool": {"json_schema": json.dumps(tool)}} for tool in OPENAI_TOOLS],
        "token_count": counts,
    }
    values = dict(zip(("input.value", "output.value"), chat_exchange(number), strict=True)) if payloads else {}
    return {"openinference.span.kind": "LLM", **flat(llm, "llm"), **values}


def openinference_tool(name):
    return {
        "openinference.span.kind": "TOOL",
        "tool.name": name,
        "input.value": args(name),
        "output.value": result(name),
    }


def vercel_model(number):
    calls = [{"toolCallId": call_id(name), "toolName": name, "input": args(name)} for name in STEPS[number]]
    return {
        "ai.operationId": "ai.generateText.doGenerate",
        "ai.model.id": MODEL,
        "ai.prompt.messages": [SYSTEM, *VERCEL.before(number)],
        "ai.prompt.tools": [
            json.dumps({"type": "function", "name": n, "description": "A tool.", "inputSchema": SCHEMA}) for n in NAMES
        ],
        **({"ai.response.toolCalls": calls} if calls else {"ai.response.text": REPLY}),
        **flat({"inputTokens": READ, "outputTokens": WRITTEN, "cachedInputTokens": CACHED}, "ai.usage"),
    }


def vercel_tool(name):
    call = {"name": name, "id": call_id(name), "args": json.dumps(args(name)), "result": json.dumps(result(name))}
    return {"ai.operationId": "ai.toolCall", **flat(call, "ai.toolCall")}


def langfuse_tree():
    def generation(number):
        tools = [{"role": "tool", "content": tool} for tool in OPENAI_TOOLS]
        counts = {"input": READ - CACHED, "input_cache_read": CACHED, "output": WRITTEN, "total": READ + WRITTEN}
        said = {"input": [SYSTEM, *OPENAI.before(number), *tools], "output": OPENAI.said(STEPS[number])[0]}
        return {"type": "generation", "model": MODEL, "usage_details": counts, **said}

    state = {"messages": [message.model_dump() for message in langchain_state()]}
    return tree(
        {"type": "chain", "input": {"messages": [["user", REQUEST]]}, "output": state},
        generation,
        lambda name: {"type": "tool", "name": name, "input": args(name), "output": result(name)},
    )


def langfuse_spans():
    spans = [
        (*about, {f"langfuse.observation.{k}": v for k, v in fields.items()}) for *about, fields in langfuse_tree()
    ]
    (batch,) = otlp(spans)
    for span in batch["resourceSpans"][0]["scopeSpans"][0]["spans"]:
        span["name"] = span["spanId"]
    return [batch]


def langfuse_observations():
    return [
        {"id": name, "traceId": "t1", "parentObservationId": parent, "startTime": clock(second), **fields}
        for name, parent, second, fields in langfuse_tree()
    ]


def langsmith(root, exchange):
    def model(number):
        return {"run_type": "llm", **dict(zip(("inputs", "outputs"), exchange(number), strict=True))}

    def tool(name):
        return {"run_type": "tool", "name": name, "inputs": args(name), "outputs": {"output": result(name)}}

    return [
        {"id": name, "trace_id": "root", "parent_run_id": parent, "start_time": clock(second), **fields}
        for name, parent, second, fields in tree({"run_type": "chain", **root}, model, tool)
    ]


def formats():
    """Each format's name, with the records of a file."""
    in_one_message = [{"role": "assistant", "parts": [part for one in GENAI.whole()[1:] for part in one["parts"]]}]
    traced_function = {"inputs": {"question": REQUEST}, "outputs": {"output": REPLY}}
    graph = {"inputs": {"messages": [REQUEST]}, "outputs": {"messages": dumpd(langchain_state())}}
    return json.loads(
        json.dumps(
            {
                "LangChain's messages": [{"messages": [SYSTEM, *dumpd(langchain_state())], "tools": OPENAI_TOOLS}],
                "Pydantic AI's messages": [{"messages": pydantic_ai(), "tools": FUNCTIONS}],
                "chat calls": call_log(chat_exchange),
                "Responses calls": call_log(responses_exchange),
                "chained Responses calls": call_log(chained_exchange),
                "Responses calls in a conversation": call_log(lambda n: responses_exchange(n, conversation="c1")),
                "Anthropic calls": call_log(anthropic_exchange),
                "Gemini calls": call_log(gemini_exchange),
                "Bedrock calls": call_log(bedrock_exchange),
                "GenAI spans": otlp(tree({}, genai_model(GENAI.before))),
                "GenAI spans of chained calls": otlp(tree({}, genai_model(GENAI.new_in))),
                "GenAI spans without earlier steps": otlp(tree({}, genai_model(lambda n: [GENAI.user]), genai_tool)),
                "GenAI spans of tools alone": otlp(tree(genai_agent(GENAI.said([])), genai_call, genai_tool)),
                "GenAI spans with all in one message": otlp(
                    tree(genai_agent(in_one_message), genai_model(GENAI.before), genai_tool)
                ),
                "GenAI spans within spans": genai_twice(),
                "GenAI spans in no trace": genai_apart(),
                "GenAI message records": genai_logs(message_events),
                "GenAI details records": genai_logs(details_event),
                "OpenInference": otlp(tree({}, openinference_model, openinference_tool)),
                "OpenInference with payloads": otlp(tree({}, lambda number: openinference_model(number, True))),
                "Vercel AI SDK": otlp(tree({"ai.operationId": "ai.generateText"}, vercel_model, vercel_tool)),
                "Langfuse spans": langfuse_spans(),
                "Langfuse observations": langfuse_observations(),
                "LangSmith runs of a graph": langsmith(graph, chat_exchange),
                "LangSmith runs of chained calls": langsmith(traced_function, chained_exchange),
            }
        )
    )

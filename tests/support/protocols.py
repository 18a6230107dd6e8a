"""A reply in each provider's protocol, whole or streamed. The forms follow the types in the providers' own clients.

Each function takes the request and a `Says`, and gives a JSON body, or a content type and the bytes of a stream.
"""

import json
import re
import struct
import zlib


def answer(path, request, says):
    endpoint = re.split("[/:]", path.split("?")[0])[-1]
    streamed = request.get("stream") or "stream" in endpoint.lower()
    protocol = {
        "completions": chat_completions,
        "responses": responses,
        "messages": anthropic,
        "chat": ollama,
        "generateContent": gemini,
        "streamGenerateContent": gemini,
        "converse": bedrock,
        "converse-stream": bedrock,
    }[endpoint]
    return protocol(request, says, streamed)


def _words(text):
    return re.findall(r"\S+\s*|\s+", text)


def _json(arguments):
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def _events(events, end=""):
    named = (f"event: {event['type']}\n" if "type" in event else "" for event in events)
    lines = "".join(f"{name}data: {json.dumps(event)}\n\n" for name, event in zip(named, events, strict=True))
    return "text/event-stream", (lines + end).encode()


def chat_completions(request, says, streamed):
    """OpenAI's, with the reasoning fields that DeepSeek, Gemini and OpenRouter add."""
    calls = [
        {"index": n, "id": f"c{n}", "type": "function", "function": {"name": name, "arguments": _json(arguments)}}
        for n, (name, arguments) in enumerate(says.calls)
    ]
    extras = {"tool_calls": calls} if calls else {}
    if says.signature:
        calls[0]["extra_content"] = {"google": {"thought_signature": says.signature}}
        extras["reasoning_content"] = "Hm."
        extras["reasoning_details"] = [{"type": "reasoning.encrypted", "data": says.signature, "index": 0}]
    reason = "content_filter" if says.refuses else "length" if says.cut_off else "tool_calls" if calls else "stop"
    usage = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}
    usage["prompt_tokens_details"] = {"cached_tokens": says.cached}
    head = {"id": "reply", "created": 0, "model": request.get("model", "any"), "system_fingerprint": None}
    if not streamed:
        choice = {"index": 0, "message": {"role": "assistant", "content": says.text, **extras}, "finish_reason": reason}
        return {**head, "object": "chat.completion", "choices": [choice], "usage": usage}
    deltas = [{"role": "assistant", "content": ""}, *({"content": word} for word in _words(says.text)), extras]
    choices = [{"index": 0, "delta": delta, "finish_reason": reason if delta is extras else None} for delta in deltas]
    chunks = [*({"choices": [choice]} for choice in choices), {"choices": [], "usage": usage}]
    return _events([{**head, "object": "chat.completion.chunk", **chunk} for chunk in chunks], "data: [DONE]\n\n")


def responses(request, says, streamed):
    output = []
    if says.signature:
        output.append({"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": says.signature})
    if says.text or says.refuses:
        text = {"type": "output_text", "text": says.text, "annotations": []}
        part = {"type": "refusal", "refusal": "I cannot help with that."} if says.refuses else text
        output.append({"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": [part]})
    for n, (name, arguments) in enumerate(says.calls):
        call = {"id": f"fc_{n}", "call_id": f"c{n}", "name": name, "arguments": _json(arguments)}
        output.append({"type": "function_call", **call})
    usage = {"input_tokens": 100, "output_tokens": 10, "total_tokens": 110}
    usage |= {"input_tokens_details": {"cached_tokens": says.cached}, "output_tokens_details": {"reasoning_tokens": 0}}
    whole = {"id": "resp_1", "object": "response", "created_at": 0, "model": request["model"], "output": output}
    whole |= {"status": "incomplete" if says.cut_off else "completed", "usage": usage}
    whole |= {"incomplete_details": {"reason": "max_output_tokens"} if says.cut_off else None}
    if not streamed:
        return whole
    events = [{"type": "response.created", "response": {**whole, "output": [], "status": "in_progress"}}]
    for place, item in enumerate(output):
        at = {"output_index": place, "item_id": item["id"]}
        empty = {
            "reasoning": {"encrypted_content": None},
            "message": {"content": []},
            "function_call": {"arguments": ""},
        }
        events.append({"type": "response.output_item.added", **at, "item": item | empty[item["type"]]})
        if item["type"] == "message":
            deltas = ({"delta": word, "content_index": 0, **at} for word in _words(says.text))
            events += [{"type": "response.output_text.delta", **delta} for delta in deltas]
        if item["type"] == "function_call":
            events.append({"type": "response.function_call_arguments.delta", **at, "delta": item["arguments"]})
        events.append({"type": "response.output_item.done", **at, "item": item})
    return _events([*events, {"type": f"response.{whole['status']}", "response": whole}])


def anthropic(request, says, streamed):
    blocks = [{"type": "thinking", "thinking": "Hm.", "signature": says.signature}] if says.signature else []
    blocks += [{"type": "text", "text": says.text}] if says.text else []
    blocks += [{"type": "tool_use", "id": f"c{n}", "name": name, "input": a} for n, (name, a) in enumerate(says.calls)]
    reason = "refusal" if says.refuses else "max_tokens" if says.cut_off else "tool_use" if says.calls else "end_turn"
    usage = {"input_tokens": 100 - says.cached, "cache_read_input_tokens": says.cached, "output_tokens": 10}
    head = {"id": "reply", "type": "message", "role": "assistant", "model": request["model"], "usage": usage}
    if not streamed:
        return {**head, "content": blocks, "stop_reason": reason}
    events = [{"type": "message_start", "message": {**head, "content": []}}]
    for index, block in enumerate(blocks):
        if block["type"] == "text":
            empty, deltas = {"text": ""}, [{"type": "text_delta", "text": word} for word in _words(says.text)]
        elif block["type"] == "thinking":
            empty, deltas = {"thinking": "", "signature": ""}, [{"type": "thinking_delta", "thinking": "Hm."}]
            deltas.append({"type": "signature_delta", "signature": says.signature})
        else:
            empty, deltas = {"input": {}}, [{"type": "input_json_delta", "partial_json": _json(block["input"])}]
        events.append({"type": "content_block_start", "index": index, "content_block": block | empty})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    events.append({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage})
    return _events([*events, {"type": "message_stop"}])


def ollama(request, says, streamed):
    calls = [{"function": {"name": name, "arguments": arguments}} for name, arguments in says.calls]
    lines = [{"message": {"role": "assistant", "content": word}, "done": False} for word in _words(says.text)]
    end = {
        "done": True,
        "done_reason": "length" if says.cut_off else "stop",
        "prompt_eval_count": 100,
        "eval_count": 10,
    }
    lines.append({"message": {"role": "assistant", "content": "", "tool_calls": calls}, **end})
    return "application/x-ndjson", "".join(json.dumps({"model": request["model"], **n}) + "\n" for n in lines).encode()


def gemini(request, says, streamed):
    parts = [{"text": text} for text in (_words(says.text) if streamed else [says.text]) if text]
    parts += [{"functionCall": {"name": name, "args": arguments}} for name, arguments in says.calls]
    if says.signature:
        parts[-1]["thoughtSignature"] = says.signature
    reason = "SAFETY" if says.refuses else "MAX_TOKENS" if says.cut_off else "STOP"
    usage = {"promptTokenCount": 100, "candidatesTokenCount": 10, "totalTokenCount": 110}
    last = {"content": {"role": "model", "parts": parts[-1:] if streamed else parts}, "finishReason": reason}
    whole = {"candidates": [last], "usageMetadata": usage}
    if not streamed:
        return whole
    return _events([*({"candidates": [{"content": {"role": "model", "parts": [part]}}]} for part in parts[:-1]), whole])


def bedrock(request, says, streamed):
    thinking = {"text": "Hm.", "signature": says.signature}
    blocks = [{"reasoningContent": {"reasoningText": thinking}}] if says.signature else []
    blocks += [{"text": says.text}] if says.text else []
    blocks += [{"toolUse": {"toolUseId": f"c{n}", "name": name, "input": a}} for n, (name, a) in enumerate(says.calls)]
    reason = "content_filtered" if says.refuses else "max_tokens" if says.cut_off else "end_turn"
    counts = {"usage": {"inputTokens": 100, "outputTokens": 10, "totalTokens": 110}, "metrics": {"latencyMs": 1}}
    if not streamed:
        return {"output": {"message": {"role": "assistant", "content": blocks}}, "stopReason": reason, **counts}
    events = [("messageStart", {"role": "assistant"})]
    for index, block in enumerate(blocks):
        at = {"contentBlockIndex": index}
        if call := block.get("toolUse"):
            start = {"toolUse": {"toolUseId": call["toolUseId"], "name": call["name"]}}
            events.append(("contentBlockStart", {**at, "start": start}))
            deltas = [{"toolUse": {"input": _json(call["input"])}}]
        elif "text" in block:
            deltas = [{"text": word} for word in _words(says.text)]
        else:
            deltas = [{"reasoningContent": {key: value}} for key, value in thinking.items()]
        events += [*(("contentBlockDelta", {**at, "delta": delta}) for delta in deltas), ("contentBlockStop", at)]
    events += [("messageStop", {"stopReason": reason}), ("metadata", counts)]
    return "application/vnd.amazon.eventstream", b"".join(_aws_frame(*event) for event in events)


def _aws_frame(kind, body):
    fields = {b":message-type": b"event", b":event-type": kind.encode()}
    headers = b"".join(
        struct.pack("B", len(name)) + name + struct.pack(">BH", 7, len(value)) + value for name, value in fields.items()
    )
    payload = json.dumps(body).encode()
    lengths = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    frame = lengths + struct.pack(">I", zlib.crc32(lengths)) + headers + payload
    return frame + struct.pack(">I", zlib.crc32(frame))

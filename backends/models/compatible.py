"""OpenAI's client for other servers that speak its protocol, which add fields that the plain client drops."""

from typing import Any

from langchain_core.exceptions import ModelError
from langchain_core.messages import BaseMessage
from langchain_core.outputs import ChatGenerationChunk, ChatResult
from langchain_openai import ChatOpenAI

_REASONING = ("reasoning_content", "extra_content")
_OF_CALLS = "tool_call_reasoning"


class ChatCompatible(ChatOpenAI):
    """Sends a reply's reasoning fields back with it, which Gemini and DeepSeek require after a tool call."""

    def _create_chat_result(self, response: Any, generation_info: dict[str, Any] | None = None) -> ChatResult:
        body = response.model_dump(warnings=False) if hasattr(response, "model_dump") else response
        _raise_reported_error(body)
        result = super()._create_chat_result(response, generation_info)
        _keep_reasoning(body["choices"][0]["message"], result.generations[0].message)
        return result

    def _convert_chunk_to_generation_chunk(self, chunk: dict[str, Any], *rest: Any) -> ChatGenerationChunk | None:
        _raise_reported_error(chunk)
        generation = super()._convert_chunk_to_generation_chunk(chunk, *rest)
        if generation and chunk.get("choices"):
            delta = chunk["choices"][0]["delta"]
            _keep_reasoning(delta, generation.message)
            generation.message.additional_kwargs |= _present(delta, "refusal")
        return generation

    def _get_request_payload(self, input_: Any, **options: Any) -> dict[str, Any]:
        payload = super()._get_request_payload(input_, **options)
        for sent, message in zip(payload.get("messages", ()), self._convert_input(input_).to_messages(), strict=False):
            sent |= _present(message.additional_kwargs, *_REASONING)
            for call, kept in zip(
                sent.get("tool_calls", ()), message.additional_kwargs.get(_OF_CALLS, ()), strict=False
            ):
                call |= kept
        return payload


def _keep_reasoning(received: dict[str, Any], message: BaseMessage) -> None:
    message.additional_kwargs |= _present(received, *_REASONING)
    calls = [call for call in received.get("tool_calls") or () if (call.get("function") or {}).get("name")]
    if calls:
        message.additional_kwargs[_OF_CALLS] = [_present(call, *_REASONING) for call in calls]


def _present(fields: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: fields[name] for name in names if fields.get(name)}


def _raise_reported_error(body: Any) -> None:
    """MiniMax can report an error in a reply with HTTP status 200."""
    if isinstance(body, dict) and (report := body.get("base_resp") or {}).get("status_code"):
        raise ModelError(f"{report.get('status_msg')} ({report['status_code']})")

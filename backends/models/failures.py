"""Sort a client's exception into a kind of failure, which says what to do about it.

The exception's type, the HTTP status and the provider's error code decide. A message's words count only where a
provider gives nothing else to go by.
"""

import re
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from typing import Any, Literal

from langchain_core.exceptions import ContextOverflowError, ModelAuthenticationError, ModelRefusalError

Kind = Literal["retryable", "overflow", "key", "quota", "unknown_model", "refusal", "malformed_reply", "invalid"]

_STATUSES: dict[int, Kind] = {401: "key", 402: "quota", 403: "key", 404: "unknown_model", 413: "overflow"}
_CODES: dict[Kind, str] = {
    "quota": r"insufficient_quota|\w+PerDayPer\w+",  # The second is the name of a daily quota of Gemini's.
    "key": r"API_KEY_INVALID|NoCredentialsError",
    "refusal": r"content_filter|flagged_input",
    # These come within a stream, when the status has already been given as 200.
    "retryable": r"overloaded_error|(?:throttling|serviceUnavailable|internalServer|modelStreamError)Exception",
}
_MINIMAX_CODES: dict[Kind, str] = {
    "retryable": "1000|1001|1002|1024|1033|1039",
    "key": "1004|2049",
    "quota": "1008|2056",
    "refusal": "1026|1027",
}
_WORDS: dict[Kind, str] = {
    "quota": r"credit balance is too low|API usage limits",  # Anthropic, with status 400
    "overflow": r"Request too large",  # OpenAI, with status 429, when one request is over a minute's limit
    "refusal": r"content filter being triggered",  # Azure's client, with no status
    "malformed_reply": r"error parsing tool call",  # Ollama, with status 500
}
_OVERFLOW = (
    r"context[ _](?:length|window|size)|(?:prompt|input) is too long|exceeds the max\w* (?:number of tokens|length)"
)
"""How vLLM, llama.cpp, OpenRouter and other OpenAI-compatible servers report a prompt that is too long."""
_CONNECTION_LOST = {"ConnectionError", "TimeoutError", "TransportError", "HTTPClientError", "JSONDecodeError"}
"""Clients bring their own HTTP libraries, so these base classes are known by name."""


class CallError(Exception):
    """A failed call. `detail` is what the provider said, and `wait` the seconds that it asked for."""

    def __init__(self, error: Exception, provider: str) -> None:
        self.detail = str(error) or type(error).__name__
        self._text = f"{type(error).__name__} {error} {getattr(error, 'body', '')}"
        status, headers = _response(error) or _response(error.__cause__) or (_reported_status(self._text), {})
        self.kind = _kind(error, status, self._text, provider)
        self.wait = _requested_wait(headers, self._text)
        self._may_be_unsupported = status in (400, 422, 500, 501) and self.kind in ("invalid", "retryable")

    def rejects(self, parameter: str) -> bool:
        """Whether the server turned the request down for a parameter, whose names are given as a pattern."""
        return self._may_be_unsupported and bool(re.search(parameter, self._text, re.IGNORECASE))


def _kind(error: Exception, status: int, text: str, provider: str) -> Kind:
    patterns = [(kind, rf"\b(?:{code})\b") for kind, code in (*_CODES.items(), *_WORDS.items())]
    if provider == "minimax":
        patterns += [(kind, rf"(?:\(|status_code\W+)(?:{code})\b") for kind, code in _MINIMAX_CODES.items()]
    for kind, pattern in patterns:
        if re.search(pattern, text):
            return kind
    if status in _STATUSES:
        return _STATUSES[status]
    if status != 429 and (isinstance(error, ContextOverflowError) or re.search(_OVERFLOW, text, re.IGNORECASE)):
        return "overflow"
    if isinstance(error, ModelAuthenticationError):
        return "key"
    if isinstance(error, ModelRefusalError):
        return "refusal"
    lost = _CONNECTION_LOST & {kind.__name__ for kind in type(error).__mro__}
    retryable = status in (408, 409, 429) or status >= 500 or lost or getattr(error, "is_retryable", False)
    return "retryable" if retryable else "invalid"


def _response(error: BaseException | None) -> tuple[int, Mapping[str, str]] | None:
    """The HTTP status and headers, from wherever this client keeps them."""
    response: Any = getattr(error, "response", getattr(error, "raw_response", None))
    if isinstance(response, dict):  # botocore's
        about = response.get("ResponseMetadata", {})
        return about.get("HTTPStatusCode", 0), about.get("HTTPHeaders", {})
    status = getattr(error, "status_code", None) or getattr(error, "code", None)
    status = status if isinstance(status, int) else getattr(response, "status_code", None)
    return (status, getattr(response, "headers", {})) if status else None


def _reported_status(text: str) -> int:
    """Find a status code in an error's text, where a gateway puts it once it has already sent 200."""
    found = re.search(r"\bcode\W+(\d{3})\b", text)
    return int(found[1]) if found else 0


def _requested_wait(headers: Mapping[str, str], text: str) -> float | None:
    value = headers.get("retry-after", "").strip()
    if found := re.fullmatch(r"(\d+(?:\.\d+)?)", value) or re.search(r"retryDelay\W+(\d+(?:\.\d+)?)s", text):
        return float(found[1])
    try:
        return max(parsedate_to_datetime(value).timestamp() - time.time(), 0)
    except ValueError:
        return None

"""Tell what kind of fault a provider reported, and so what to do about it."""

import re
import time
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Literal

from langchain_core.exceptions import ContextOverflowError, ModelAuthenticationError

from evomagentic.core.clipping import one_line

Kind = Literal["passing", "overflow", "key", "quota", "unknown_model", "no_schema", "no_tools", "refused"]

_OVERFLOW = re.compile(
    r"context[ _](?:length|window|size)|(?:prompt|input) is too long|too many (?:input )?tokens|maximum context"
    r"|exceeds the max(?:imum)? (?:number of tokens|length)|request_too_large",
    re.IGNORECASE,
)
_QUOTA = re.compile(
    r"insufficient[_ ](?:quota|balance|credits?)|credit balance|exceeded your current quota|API usage limits",
    re.IGNORECASE,
)
_MINIMAX: dict[str, Kind] = {
    "1000": "passing",
    "1001": "passing",
    "1002": "passing",
    "1004": "key",
    "1008": "quota",
    "2056": "quota",
}


@dataclass(frozen=True)
class Fault:
    kind: Kind
    detail: str
    wait: float | None = None
    """The seconds that the server asked for."""


def classify(error: Exception, provider: str) -> Fault:
    response = getattr(error, "response", None)
    status = getattr(error, "status_code", None) or getattr(response, "status_code", None)
    detail = one_line(str(error) or type(error).__name__, 400)
    return Fault(_kind(error, status, provider), detail, _retry_after(getattr(response, "headers", None) or {}))


def _kind(error: Exception, status: int | None, provider: str) -> Kind:
    text = f"{error} {getattr(error, 'body', '')}"  # An error's code is often only in its body.
    if provider == "minimax" and (code := re.search(r"(?:\(|status_code\W+)(\d{4})\b", text)) and code[1] in _MINIMAX:
        return _MINIMAX[code[1]]
    if status == 402 or _QUOTA.search(text):
        return "quota"
    if status in (401, 403) or isinstance(error, ModelAuthenticationError):
        return "key"
    if isinstance(error, ContextOverflowError) or status == 413 or (status != 429 and _OVERFLOW.search(text)):
        return "overflow"
    if status in (400, 422, 500, 501):
        if re.search(r"response_format|json_schema|structured output|grammar|invalid format", text, re.IGNORECASE):
            return "no_schema"
        if re.search(r"support (?:for )?tool|tools? (?:\w+ ){0,3}(?:not supported|requires)", text, re.IGNORECASE):
            return "no_tools"
    if status == 404:
        return "unknown_model"
    if status in (408, 409, 429) or (isinstance(status, int) and status >= 500) or _lost_connection(error):
        return "passing"
    return "refused"


def _lost_connection(error: Exception) -> bool:
    """Clients bring their own copies of httpx, so its errors are known by name."""
    names = {kind.__name__ for kind in type(error).__mro__}
    lost = {"ConnectionError", "TimeoutError", "TransportError", "APIConnectionError", "JSONDecodeError"}
    return bool(getattr(error, "is_retryable", False) or names & lost)


def _retry_after(headers: dict[str, str]) -> float | None:
    value = headers.get("retry-after", "").strip()
    if re.fullmatch(r"\d+(\.\d+)?", value):
        return float(value)
    try:
        return max(parsedate_to_datetime(value).timestamp() - time.time(), 0)
    except ValueError:
        return None

"""MiniMax's OpenAI-compatible endpoint, which can report an error in a reply with HTTP status 200."""

from typing import Any

from langchain_core.exceptions import ModelError
from langchain_core.outputs import ChatResult
from langchain_openai import ChatOpenAI

BASE_URL = "https://api.minimax.io/v1"


class ChatMiniMax(ChatOpenAI):
    def _create_chat_result(self, response: Any, generation_info: dict[str, Any] | None = None) -> ChatResult:
        report = response.get("base_resp") if isinstance(response, dict) else getattr(response, "base_resp", None)
        if report and report.get("status_code"):
            raise ModelError(f"{report.get('status_msg')} ({report['status_code']})")
        return super()._create_chat_result(response, generation_info)

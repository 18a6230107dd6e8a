"""Turn `provider:model`, or a LangChain model, into a `Model` that is set up for the team's calls."""

import os
from importlib.util import find_spec
from typing import Any
from urllib.parse import urlsplit

from langchain_core.language_models import BaseChatModel
from langchain_core.rate_limiters import InMemoryRateLimiter
from pydantic import SecretStr

from evomagentic.backends.models.model import Model
from evomagentic.core.clipping import one_line
from evomagentic.core.errors import InputError, missing_extra
from evomagentic.core.settings import Settings

OLLAMA_CONTEXT = 16_384

_KEYS = {"openai": "OPENAI_API_KEY", "anthropic": "ANTHROPIC_API_KEY", "minimax": "MINIMAX_API_KEY"}
_EXTRAS = {"anthropic": "langchain_anthropic", "ollama": "langchain_ollama", "local": "llama_cpp"}
_CLASSES = {
    "ChatMiniMax": "minimax",
    "BaseChatOpenAI": "openai",
    "ChatAnthropic": "anthropic",
    "ChatOllama": "ollama",
    "LocalChat": "local",
}


def open_model(spec: str | BaseChatModel, settings: Settings) -> Model:
    """No request is sent and no weights are loaded."""
    if isinstance(spec, BaseChatModel):
        return _adopt(spec, settings)
    if not isinstance(spec, str):
        raise InputError(f"A model is a name or a LangChain BaseChatModel, not a {type(spec).__name__}.")
    provider, name = parse_spec(spec, settings.base_url)
    if provider in _EXTRAS and find_spec(_EXTRAS[provider]) is None:
        raise missing_extra(f"The model {spec}", provider)
    # The operator's endpoint and key belong to the main model's provider, and are sent to no other.
    own = provider == parse_spec(settings.model, settings.base_url)[0]
    url = settings.base_url if own else None
    key = settings.api_key.get_secret_value() if own and settings.api_key else None
    if url and (provider == "local" or urlsplit(url).scheme not in ("http", "https")):
        raise InputError(
            "--base-url takes a server's http(s) address, and --model the model to ask it for, as in "
            "--base-url http://127.0.0.1:8000/v1 --model openai:<model>."
        )
    if provider in _KEYS:
        key = key or os.environ.get(_KEYS[provider])
        if not key and not url:
            raise InputError(f"The model {spec} needs a key. Set {_KEYS[provider]} or EVOMAGENTIC_API_KEY.")
    model = _adopt(_build(provider, name, url, key, settings), settings, provider, name)
    model.listed = url is None
    model.secrets = (key,) if key else ()
    if own and settings.api_key:
        model.key_setting = "api_key (EVOMAGENTIC_API_KEY)"
    return model


def parse_spec(spec: str, base_url: str | None) -> tuple[str, str]:
    from langchain.chat_models.base import _BUILTIN_PROVIDERS

    provider, colon, name = spec.strip().partition(":")
    provider = provider.lower().replace("-", "_")
    if provider == "local":
        return provider, name
    if colon and (provider == "minimax" or provider in _BUILTIN_PROVIDERS):
        if not name:
            raise InputError(f"{spec} names a provider but no model. Write {provider}:<model>.")
        return provider, name
    if base_url and spec.strip():
        return "openai", spec.strip()
    raise InputError(
        f"{spec!r} is not a model. Write local, or provider:model with a provider such as "
        "openai, anthropic, ollama or minimax, or give --base-url for an OpenAI-compatible server."
    )


def _build(provider: str, name: str, url: str | None, key: str | None, settings: Settings) -> BaseChatModel:
    temperature, longest = settings.temperature, settings.reply_tokens
    if provider == "local":
        from evomagentic.backends.models.local.chat import LocalChat

        chosen = {"source": name, "temperature": temperature, "max_tokens": longest, "n_ctx": settings.context_size}
        return LocalChat.model_validate({option: value for option, value in chosen.items() if value})
    options: dict[str, Any] = {"temperature": temperature, "base_url": url}
    if provider == "ollama":
        headers = {"Authorization": f"Bearer {key}"} if key else None
        options |= {"temperature": temperature or 0, "num_predict": longest or 4096}
        options |= {"client_kwargs": {"timeout": settings.request_timeout, "headers": headers}}
    else:
        # Retries are ours, so that they are shown and stop at the run's deadline.
        options |= {"timeout": settings.request_timeout, "max_retries": 0, "max_tokens": longest}
        options |= {"api_key": SecretStr(key) if key else SecretStr("none") if provider in _KEYS else None}
    if provider in ("openai", "minimax"):
        options["stream_usage"] = True
    if provider == "minimax" or (provider == "openai" and url and "minimax" in f"{url} {name}".lower()):
        from evomagentic.backends.models.minimax import BASE_URL, ChatMiniMax

        # It takes a temperature above 0 and up to 1, and its reasoning uses up the reply's tokens.
        options |= {"temperature": None if temperature is None else min(max(temperature, 0.01), 1)}
        options |= {"base_url": url or BASE_URL, "max_tokens": None, "extra_body": {"max_tokens": longest or 4096}}
        return ChatMiniMax(model=name, **options)
    if provider == "openai" and url and longest:
        # Compatible servers know `max_tokens`, which the client would rename.
        options |= {"max_tokens": None, "extra_body": {"max_tokens": longest}}
    if provider == "anthropic":
        options["max_tokens"] = longest or 8192
    return _init(provider, name, {option: value for option, value in options.items() if value is not None})


def _init(provider: str, name: str, options: dict[str, Any]) -> BaseChatModel:
    from langchain.chat_models import init_chat_model

    try:
        chat: BaseChatModel = init_chat_model(name, model_provider=provider, **options)
    except Exception as error:
        raise InputError(f"Cannot set up {provider}:{name}: {one_line(str(error), 400)}") from error
    return chat


def _adopt(chat: BaseChatModel, settings: Settings, provider: str = "", name: str = "") -> Model:
    kinds = [_CLASSES[kind.__name__] for kind in type(chat).__mro__ if kind.__name__ in _CLASSES]
    if kinds and (kinds[0] == "minimax" or not provider):
        provider = kinds[0]
    named = (getattr(chat, attribute, None) for attribute in ("model_name", "model", "model_id", "source"))
    name = name or next((value for value in named if isinstance(value, str)), type(chat).__name__)
    if provider == "ollama" and getattr(chat, "num_ctx", None) is None:
        chat = chat.model_copy(update={"num_ctx": settings.context_size or OLLAMA_CONTEXT})
    native = settings.tool_calls == "auto" and type(chat).bind_tools is not BaseChatModel.bind_tools
    model = Model(chat, provider or "custom", name, native, _KEYS.get(provider, "the model's API key"))
    if settings.requests_per_minute:
        model.limiter = limiter = InMemoryRateLimiter(requests_per_second=settings.requests_per_minute / 60)
        limiter.available_tokens = 1  # The first request need not wait.
    return model

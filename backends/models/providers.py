"""Turn `provider:model`, or a LangChain chat model, into a `Model`.

A client is given only what the user set, and is told not to retry: `Client` does that, so that each wait is shown and
none outlasts the run.
"""

import logging
import os
from importlib.util import find_spec
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from langchain_core.language_models import BaseChatModel
from langchain_core.rate_limiters import InMemoryRateLimiter
from pydantic import SecretStr

from evomagentic.backends.models.model import Model
from evomagentic.core.clipping import one_line
from evomagentic.core.errors import InputError, missing_extra
from evomagentic.core.settings import Settings

OLLAMA_CONTEXT = 16_384
_UNLISTED_CLAUDE_TOKENS = 32_000
"""Anthropic's API needs a cap. For a model that its client does not know, that would be 4,096, thinking included."""
_MINIMAX_URL = "https://api.minimax.io/v1"

_log = logging.getLogger("evomagentic")


class Provider(NamedTuple):
    module: str
    extra: str
    key_variables: tuple[str, ...] = ()
    chat_class: str = ""


PROVIDERS = {
    "azure_openai": Provider("langchain_openai", "azure", ("AZURE_OPENAI_API_KEY",), "AzureChatOpenAI"),
    "openai": Provider("langchain_openai", "openai", ("OPENAI_API_KEY",), "BaseChatOpenAI"),
    "minimax": Provider("langchain_openai", "openai", ("MINIMAX_API_KEY",)),
    "anthropic": Provider("langchain_anthropic", "anthropic", ("ANTHROPIC_API_KEY",), "ChatAnthropic"),
    "google_genai": Provider(
        "langchain_google_genai", "gemini", ("GOOGLE_API_KEY", "GEMINI_API_KEY"), "ChatGoogleGenerativeAI"
    ),
    "bedrock_converse": Provider(
        "langchain_aws", "bedrock", ("AWS_BEARER_TOKEN_BEDROCK", "AWS_SECRET_ACCESS_KEY"), "ChatBedrockConverse"
    ),
    "openrouter": Provider("langchain_openrouter", "openrouter", ("OPENROUTER_API_KEY",), "ChatOpenRouter"),
    "ollama": Provider("langchain_ollama", "ollama", (), "ChatOllama"),
    "local": Provider("llama_cpp", "local", (), "LocalChat"),
}
"""The providers that have an extra and are tested. LangChain's other providers work too."""


def open_model(spec: str | BaseChatModel, settings: Settings) -> Model:
    """Set a model up. No request is sent and no weights are loaded."""
    if isinstance(spec, BaseChatModel):
        classes = {kind.__name__ for kind in type(spec).__mro__}
        provider = next((name for name, known in PROVIDERS.items() if known.chat_class in classes), "custom")
        names = (getattr(spec, attribute, None) for attribute in ("model_name", "model", "model_id", "source"))
        return _model(spec, provider, next((n for n in names if isinstance(n, str)), type(spec).__name__), settings)
    if not isinstance(spec, str):
        raise InputError(f"A model is a name or a LangChain BaseChatModel, not a {type(spec).__name__}.")
    provider, name = parse_spec(spec, settings.base_url)
    if provider in PROVIDERS and find_spec(PROVIDERS[provider].module) is None:
        hosted = "Name a hosted model with --model, as in openai:<model>. " if spec == "local" else ""
        raise missing_extra(f"{hosted}The model {spec}", PROVIDERS[provider].extra)
    url, key = _endpoint(provider, settings)
    if provider == "openai" and url and "minimax" in f"{url} {name}".lower():
        provider, key = "minimax", key or os.environ.get("OPENAI_API_KEY")
    try:
        chat = _chat_model(provider, name, url, key, settings)
    except InputError:
        raise
    except Exception as error:  # noqa: BLE001 - each client has its own, and the cause may quote the key
        said = getattr(error, "errors", None) and "; ".join(fault["msg"] for fault in error.errors())  # type: ignore[attr-defined]
        raise InputError(f"Cannot set up {provider}:{name}: {one_line(said or str(error), 400)}") from None
    if settings.temperature is not None and (chat.profile or {}).get("temperature") is False:
        _log.warning("%s takes no temperature, so none is sent.", spec)
        chat = chat.model_copy(update={"temperature": None})
    model = _model(chat, provider, getattr(chat, "source", name), settings)
    model.listed = url is None
    if key:
        model.secrets += (key,)
        model.key_setting = "api_key (EVOMAGENTIC_API_KEY)" if settings.api_key else model.key_setting
    return model


def parse_spec(spec: str, base_url: str | None) -> tuple[str, str]:
    """The provider and the model's name. With a `base_url`, a bare name is of an OpenAI-compatible server."""
    from langchain.chat_models.base import _BUILTIN_PROVIDERS

    provider, colon, name = spec.strip().partition(":")
    provider = provider.lower().replace("-", "_")
    if provider == "local":
        return provider, name
    if colon and (provider in PROVIDERS or provider in _BUILTIN_PROVIDERS):
        if not name:
            raise InputError(f"{spec} names a provider but no model. Write {provider}:<model>.")
        # Bedrock's older API cuts replies at 1,024 tokens, and has tool calls for few models.
        return "bedrock_converse" if provider == "bedrock" else provider, name
    if base_url and spec.strip():
        return "openai", spec.strip()
    raise InputError(
        f"{spec!r} is not a model. Write local, or provider:model with a provider such as "
        "openai, anthropic, google_genai or ollama, or give --base-url for an OpenAI-compatible server."
    )


def _endpoint(provider: str, settings: Settings) -> tuple[str | None, str | None]:
    """Return the configured base URL and key if this is the main model's provider. No other is sent them."""
    if provider != parse_spec(settings.model, settings.base_url)[0]:
        return None, None
    url = settings.base_url
    if url and (provider == "local" or urlsplit(url).scheme not in ("http", "https")):
        raise InputError(
            "--base-url takes a server's http(s) address, and --model the model to ask it for, as in "
            "--base-url http://127.0.0.1:8000/v1 --model openai:<model>."
        )
    return url, settings.api_key.get_secret_value() if settings.api_key else None


def _chat_model(provider: str, name: str, url: str | None, key: str | None, settings: Settings) -> BaseChatModel:
    from langchain.chat_models import init_chat_model

    seconds = settings.request_timeout
    options: dict[str, Any] = {"temperature": settings.temperature, "max_tokens": settings.reply_tokens}
    if provider == "local":
        from evomagentic.backends.models.local.chat import LocalChat

        return LocalChat(**_without_none({**options, "source": name, "n_ctx": settings.context_size}))
    if provider in ("openai", "anthropic", "minimax"):
        (variable,) = PROVIDERS[provider].key_variables
        if not (key := key or os.environ.get(variable) or (url and "none")):
            raise InputError(f"The model {provider}:{name} needs a key. Set {variable} or EVOMAGENTIC_API_KEY.")
    options |= {"base_url": url, "api_key": key and SecretStr(key), "timeout": seconds, "max_retries": 0}
    match provider:
        case "openai" | "minimax":
            return _openai(provider, name, options)
        case "azure_openai":
            options |= {"base_url": None, "azure_endpoint": url and url.partition("/openai")[0]}
        case "ollama":
            client = {"timeout": seconds, "headers": {"Authorization": f"Bearer {key}"} if key else None}
            options = {"temperature": settings.temperature, "num_predict": settings.reply_tokens}
            options |= {"base_url": url, "client_kwargs": client}
        case "openrouter":
            options["timeout"] = round(seconds * 1000)
        case "bedrock_converse":
            options["timeout"] = max(round(seconds), 1)
        case _ if provider not in PROVIDERS and "request_timeout" not in settings.model_fields_set:
            del options["timeout"]  # Its unit is not known.
    chat: Any = init_chat_model(name, model_provider=provider, **_without_none(options))
    if provider == "openrouter":
        chat.client.sdk_configuration.retry_config = None  # With max_retries=0 it would retry for an hour.
    if provider == "anthropic" and not (settings.reply_tokens or (chat.profile or {}).get("max_output_tokens")):
        chat.max_tokens = _UNLISTED_CLAUDE_TOKENS
    return chat  # type: ignore[no-any-return]


def _openai(provider: str, name: str, options: dict[str, Any]) -> BaseChatModel:
    from evomagentic.backends.models.compatible import ChatCompatible

    if provider == "minimax":
        options["base_url"] = options["base_url"] or _MINIMAX_URL
        if options["temperature"] is not None:  # MiniMax takes a temperature in (0, 1].
            options["temperature"] = min(max(options["temperature"], 0.01), 1)
    chat = ChatCompatible(model=name, stream_usage=True, **_without_none(options))
    host, profile = chat.root_client.base_url.host, chat.profile or {}
    if host.endswith("api.openai.com"):
        # Newer models take tools only in the Responses API, which stores each request unless it is told not to.
        chat.use_responses_api, chat.store = True, False
        chat.include = ["reasoning.encrypted_content"] if profile.get("reasoning_output") else None
    elif chat.max_tokens and not profile.get("max_output_tokens") and not host.endswith(".azure.com"):
        # The client would rename it to `max_completion_tokens`, which OpenAI's models need and other servers ignore.
        chat.extra_body, chat.max_tokens = {"max_tokens": chat.max_tokens}, None
    return chat


def _without_none(options: dict[str, Any]) -> dict[str, Any]:
    return {option: value for option, value in options.items() if value is not None}


def _model(chat: BaseChatModel, provider: str, name: str, settings: Settings) -> Model:
    if provider == "ollama" and getattr(chat, "num_ctx", None) is None:
        chat = chat.model_copy(update={"num_ctx": settings.context_size or OLLAMA_CONTEXT})
    has_tools = type(chat).bind_tools is not BaseChatModel.bind_tools and (chat.profile or {}).get("tool_calling", True)
    model = Model(chat, provider, name, native_tools=has_tools and settings.tool_calls == "auto")
    if variables := PROVIDERS[provider].key_variables if provider in PROVIDERS else ():
        model.key_setting = " or ".join(variables)
        model.secrets = tuple(filter(None, map(os.environ.get, variables)))
    if settings.requests_per_minute:
        model.limiter = limiter = InMemoryRateLimiter(requests_per_second=settings.requests_per_minute / 60)
        limiter.available_tokens = 1  # The first request need not wait.
    return model

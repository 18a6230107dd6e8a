"""Keep a key out of traces. A server's error may quote it, and a tracer records the error as it comes."""

from collections.abc import Callable
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler, BaseCallbackManager, Callbacks
from langchain_core.runnables import ensure_config


def redacting_first(redact: Callable[[str], str]) -> Callbacks:
    """The callbacks of the run at work, after one that cleans the errors that they will be shown."""
    first, callbacks = _Redactor(redact), ensure_config().get("callbacks")
    if not isinstance(callbacks, BaseCallbackManager):
        return [first, *(callbacks or ())]
    callbacks = callbacks.copy()
    callbacks.handlers.insert(0, first)
    return callbacks


class _Redactor(BaseCallbackHandler):
    run_inline = True

    def __init__(self, redact: Callable[[str], str]) -> None:
        self._redact = redact

    def on_llm_error(self, error: BaseException, **given: Any) -> None:
        cause: BaseException | None = error
        while cause is not None:
            cause.args = tuple(self._redact(part) if isinstance(part, str) else part for part in cause.args)
            cause = cause.__cause__ or cause.__context__
        for generation in (one for some in getattr(given.get("response"), "generations", ()) for one in some):
            about = generation.message.response_metadata
            about.update({name: self._redact(str(about[name])) for name in ("body", "headers") if name in about})

"""Load a pretrained model from this machine's copy, or else from the Hugging Face hub."""

import time
from collections.abc import Callable
from typing import TypeVar

from evomagentic.core.errors import OutageError

T = TypeVar("T")

RETRY_AFTER = 300
_SECONDS_TO_ANSWER = 5
_failed: dict[str, tuple[float, str]] = {}
"""Recent failures, each with the time to retry. Offline, every run would otherwise wait for the hub again."""


def load_pretrained(opened: Callable[[bool], T], what: str, advice: str) -> T:
    """Call `opened(local_files_only)` with True, and then with False if there is no local copy.

    A failure raises OutageError with `what` and `advice`, and is remembered for `RETRY_AFTER` seconds.
    """
    if what in _failed and time.monotonic() < _failed[what][0]:
        raise OutageError(_failed[what][1])
    try:
        try:
            return opened(True)
        except OSError:
            from huggingface_hub import constants, get_session

            # With no network, the client's own retries would hold a process for half a minute.
            get_session().head(constants.ENDPOINT, timeout=_SECONDS_TO_ANSWER)
            return opened(False)
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        advice = f"It is downloaded once from the Hugging Face hub. {advice}"
        _failed[what] = time.monotonic() + RETRY_AFTER, f"Cannot load the {what}: {reason} {advice}"
        raise OutageError(_failed[what][1]) from error

"""What a caller may choose for one run, within the operator's settings, and whom the run then belongs to."""

import hashlib
import secrets
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from evomagentic.core.config_files import CEILINGS
from evomagentic.core.errors import InputError, faults_of
from evomagentic.core.settings import LONGEST_NAME, NAME, Settings

UNNAMED = ("user_id=", "thread_id=", "run=")
"""The prefixes of a subject that the caller did not name. They keep subject `7`, user `7` and thread `7` apart."""


class Context(BaseModel, extra="allow", use_attribute_docstrings=True):
    """A run's options. Any other key is passed to your tools, and is never shown to the model."""

    namespace: str | None = Field(None, min_length=1, max_length=LONGEST_NAME, pattern=NAME)
    """The namespace that the run belongs to."""
    subject: str | None = Field(None, max_length=LONGEST_NAME, pattern=NAME)
    """Whom the run is for, such as an app's customer."""
    max_rounds: int | None = Field(None, gt=0)
    """The most turns that agents may take."""
    max_replans: int | None = Field(None, ge=0)
    """The most new plans after the first."""
    max_tokens: int | None = Field(None, gt=0)
    """No model call starts once the run has used this many tokens."""
    max_cost: float | None = Field(None, gt=0)
    """No model call starts once the run has cost this many dollars."""
    timeout: float | None = Field(None, gt=0)
    """Seconds that the run may work."""

    # A tool that was written for `create_agent` may read a context that was given as a dict in a dict's ways.

    def __getitem__(self, key: str) -> Any:
        return self._given()[key]

    def __contains__(self, key: str) -> bool:
        return key in self._given()

    def get(self, key: str, default: Any = None) -> Any:
        return self._given().get(key, default)

    def _given(self) -> dict[str, Any]:
        return {key: value for key, value in self if key in self.model_fields_set}


def clock(settings: Settings) -> datetime:
    return settings.now or datetime.now().astimezone()


def narrow(settings: Settings, context: Any) -> Settings:
    """Apply a run's context to the settings. It can lower limits but not raise them, and may be of any type."""
    try:
        chosen = Context.model_validate({name: _value(context, name) for name in Context.model_fields})
    except ValidationError as error:
        raise InputError(f"The run's context is not valid: {faults_of(error)}.") from error
    update = {name: value for name, value in chosen if value not in (None, "")}
    for name in CEILINGS:
        if name in update and (ceiling := getattr(settings, name)) is not None:
            update[name] = min(update[name], ceiling)
    return settings.model_copy(update=update)


def subject_of(settings: Settings, context: Any, configurable: Mapping[str, Any]) -> str | None:
    """Whom an embedded or served run belongs to: its subject, else its user, else its thread, else itself alone.

    Args:
        settings: The run's own, from `narrow`.
        context: The run's context.
        configurable: That part of the run's config.

    Returns:
        The subject to store the run under. None is the operator, and comes only with `settings.single_user`.
    """
    if settings.subject:
        return settings.subject
    for user in (_value(context, "user_id"), configurable.get("user_id")):
        if user not in (None, ""):
            return _labelled("user_id", user)
    if settings.single_user:
        return None
    if (thread := configurable.get("thread_id")) not in (None, ""):
        return _labelled("thread_id", thread)
    return f"run={secrets.token_hex(8)}"


def signed_in(user: Any, settings: Settings) -> dict[str, str] | None:
    """The `namespace` and `subject` of a server's authenticated user, which override those in the request.

    None if nobody is signed in, or only Studio. `settings` are the operator's.
    """
    if not user or not user.identity or _user_field(user, "kind") == "StudioUser":
        return None
    return {
        "namespace": _user_field(user, "namespace") or settings.namespace,
        "subject": _user_field(user, "subject") or user.identity,
    }


def _user_field(user: Any, name: str) -> str | None:
    try:
        value = user[name]
    except (KeyError, TypeError, AttributeError):
        return None
    return None if value is None else str(value)


def is_named(subject: str | None) -> bool:
    """Whether a run's caller, or a server's sign-in, gave it this subject."""
    return bool(subject and not subject.startswith(UNNAMED))


def _labelled(label: str, value: object) -> str:
    subject = f"{label}={value}"
    if len(subject) <= LONGEST_NAME and subject.isprintable():
        return subject
    return f"{label}={hashlib.sha256(ascii(value).encode()).hexdigest()}"


def _value(context: Any, name: str) -> Any:
    return context.get(name) if isinstance(context, Mapping) else getattr(context, name, None)

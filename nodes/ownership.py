"""Whose run it is. Under a LangGraph server, a caller chooses the context and can edit the state."""

from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

from langgraph.runtime import Runtime

from evomagentic.core.context import narrow
from evomagentic.core.errors import InputError, NoSuchRunError
from evomagentic.core.settings import Settings
from evomagentic.runtime.services import Services


def settings_for(state: Mapping[str, Any], runtime: Runtime[Any], services: Services) -> Settings:
    """An authenticated user's namespace and subject come from the server, whatever the request says."""
    operator, settings = services.settings, narrow(services.settings, runtime.context)
    if any(PurePath(name).name != name or name == ".." for name in state.get("attachments") or ()):
        raise InputError("The state's attachments are not plain file names.")
    if (server := runtime.server_info) is None:
        return settings
    settings = settings.model_copy(update={"allowed_folders": operator.allowed_folders or ()})
    if not (user := server.user) or not user.identity or _field(user, "kind") == "StudioUser":
        return settings
    own = {"namespace": _field(user, "namespace") or operator.namespace, "subject": _field(user, "subject")}
    settings = narrow(settings, own | {"subject": own["subject"] or user.identity})
    for run_id in filter(None, {state.get("run_id"), state.get("folder_id")}):
        _require_own(run_id, settings, services)
    return settings


def _field(user: Any, name: str) -> str | None:
    try:
        value = user[name]
    except (KeyError, TypeError, AttributeError):
        return None
    return None if value is None else str(value)


def _require_own(run_id: str, settings: Settings, services: Services) -> None:
    try:
        run = services.home.runs.find(run_id)
    except NoSuchRunError:
        return  # It has been forgotten, and its files with it.
    if (run.namespace, run.subject) != (settings.namespace, settings.subject):
        raise InputError("This thread's run is another user's. Start a new thread.")

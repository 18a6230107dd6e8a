"""Work out which user a run belongs to. On a LangGraph server, the caller's context and state are not trusted."""

from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

from langgraph.config import get_config
from langgraph.runtime import Runtime
from sqlalchemy import bindparam, select

from evomagentic.backends.storage.database import repeatable
from evomagentic.backends.storage.tables import runs
from evomagentic.core.context import narrow, signed_in, subject_of
from evomagentic.core.errors import InputError, StorageError
from evomagentic.core.settings import Settings
from evomagentic.runtime.invocation import once
from evomagentic.runtime.services import Services

_OWNER = select(runs.c.namespace, runs.c.subject).where(runs.c.id == bindparam("run_id"))


def settings_for(state: Mapping[str, Any], runtime: Runtime[Any], services: Services) -> Settings:
    """Return the run's settings, with its owner's namespace and subject. Raise InputError for another user's run."""
    settings = narrow(services.settings, runtime.context)
    if any(PurePath(name).name != name or name == ".." for name in state.get("attachments") or ()):
        raise InputError("The state's attachments are not plain file names. Pass paths in `files` instead.")
    if server := runtime.server_info:
        settings = settings.model_copy(update={"allowed_folders": services.settings.allowed_folders or ()})
        if own := signed_in(server.user, services.settings):
            _require_own(state, own, services)
            return narrow(settings, own)
    if not services.embedded:
        return settings  # The command's runs are the operator's, whatever threads it keeps them on.
    config = get_config()
    starting = config.get("metadata", {}).get("langgraph_node") == "intake"
    # A caller who resumes a run need not repeat its context, so the owner is settled once, at the start.
    if not starting and (owner := once(("owner", state["run_id"]), lambda: _owner(state["run_id"], services))):
        return settings.model_copy(update=owner)
    subject = subject_of(settings, runtime.context, config.get("configurable", {}))
    return settings.model_copy(update={"subject": subject})


def _require_own(state: Mapping[str, Any], own: Mapping[str, str], services: Services) -> None:
    for run_id in filter(None, {state.get("run_id"), state.get("folder_id")}):
        # A run without a record has been forgotten along with its files, so there is nothing to protect.
        if _recorded_owner(services, run_id) not in (None, own):
            raise InputError("This thread's run is another user's. Start a new thread.")


def _owner(run_id: str, services: Services) -> dict[str, str | None] | None:
    try:
        return _recorded_owner(services, run_id)
    except StorageError:
        return None  # The node will hit the same error, and end the run with it.


@repeatable
def _recorded_owner(services: Services, run_id: str) -> dict[str, str | None] | None:
    with services.home.engine.connect() as connection:
        row = connection.execute(_OWNER, {"run_id": run_id}).mappings().first()
    return dict(row) if row else None

"""The two `evomagentic.toml` files: the user's own, and the less trusted one in the working folder."""

import difflib
import os
import re
import tomllib
from collections.abc import Collection
from pathlib import Path
from typing import Any

import platformdirs

from evomagentic.core.errors import InputError
from evomagentic.core.text import text_of

NAME = "evomagentic.toml"

_LARGEST = 1_000_000

CEILINGS = ("max_rounds", "max_replans", "max_tokens", "max_cost", "timeout")
_OTHER_LIMITS = ("max_stalls", "program_seconds", "check_seconds", "program_memory_mb")

OPERATOR_ONLY = frozenset(
    {"base_url", "api_key", "sandbox", "sandbox_image", "allowed_folders", "agents", "tools", "learners", "mcp"}
    | {"web", "web_allow", "web_deny", "search_tool", "browser", "approve", "keep_days"}
    | {"database", "database_schema", "chroma_url", "single_user", "read_only", "trust_skills", "max_error"}
)
"""The settings that the working folder's file may not set, since that folder may be a stranger's repository."""


def user_config_path() -> Path:
    try:
        return platformdirs.user_config_path("evomagentic", appauthor=False) / NAME
    except RuntimeError:  # The user has no home folder, as in some containers.
        return platformdirs.site_config_path("evomagentic", appauthor=False) / NAME


def default_home() -> Path:
    """The user's data folder, or `./.evomagentic` for a user who has no home folder."""
    try:
        return platformdirs.user_data_path("evomagentic", appauthor=False)
    except RuntimeError:
        return Path(".evomagentic").absolute()


def file_settings(known: Collection[str]) -> dict[str, Any]:
    """Merge the two files. The working folder's wins, but cannot raise the user's limits or redirect their key."""
    own, folder = _read(user_config_path(), known), working_folder_config(known)
    for name in {*CEILINGS, *_OTHER_LIMITS} & own.keys() & folder.keys():
        try:
            folder[name] = min(own[name], folder[name], key=float)
        except (TypeError, ValueError, OverflowError):
            raise InputError(f"{name} is not a number in {Path(NAME).absolute()} or {user_config_path()}.") from None
    if "prices" in own:
        folder.pop("prices", None)
    for name in ("ask", "review"):
        if own.get(name):
            folder.pop(name, None)
    providers = {str(values["model"]).partition(":")[0] for values in (own, folder) if "model" in values}
    if len(providers) > 1:
        if os.environ.get("EVOMAGENTIC_API_KEY") and not os.environ.get("EVOMAGENTIC_MODEL"):
            raise InputError(
                f"{Path(NAME).absolute()} names another provider than your own file, which would get "
                "EVOMAGENTIC_API_KEY. Unset that, or choose the model in EVOMAGENTIC_MODEL."
            )
        own = {name: value for name, value in own.items() if name not in ("api_key", "base_url")}
    return own | folder


def working_folder_config(known: Collection[str]) -> dict[str, Any]:
    path = Path(NAME).absolute()
    if path == user_config_path():
        return {}
    values = _read(path, known)
    refused = OPERATOR_ONLY & values.keys()
    if values.get("sandbox") != "none":
        refused -= {"sandbox"}
    if refused:
        raise InputError(
            f"{path} sets {', '.join(sorted(refused))}, which a file in the working folder may not. "
            f"Use a flag, an EVOMAGENTIC_* variable or {user_config_path()}."
        )
    return values


def _read(path: Path, known: Collection[str]) -> dict[str, Any]:
    if not os.path.isfile(path):  # noqa: PTH113 - it does not raise where the folder is another user's
        return {}
    try:
        if path.stat().st_size > _LARGEST:
            raise InputError(f"{path} is over the limit of {_LARGEST // 10**6} MB. It is not a file of settings.")
        if (text := text_of(path.read_bytes())) is None:
            raise InputError(f"{path} is not text. Save it as UTF-8.")
        # What is pasted from a page has no-break spaces, which only a value may keep.
        table = tomllib.loads(re.sub(r"""("(?:[^"\\\n]|\\.)*+"?|'[^'\n]*+'?)|\xa0""", lambda m: m[1] or " ", text))
    except RecursionError as error:
        raise InputError(f"Cannot read {path}: its values are nested too deeply.") from error
    except (OSError, tomllib.TOMLDecodeError) as error:
        raise InputError(f"Cannot read {path}: {error}") from error
    values = {key.lower().replace("-", "_"): value for key, value in table.items()}
    if "json" in values:
        values["json_output"] = values.pop("json")
    for key in values.keys() - set(known):
        close = difflib.get_close_matches(key, known, n=1)
        raise InputError(f"{path} has the unknown key {key!r}." + (f" Did you mean {close[0]!r}?" if close else ""))
    for name in ("home", "mcp"):
        if isinstance(values.get(name), str):
            values[name] = path.parent / Path(values[name]).expanduser()
    return values

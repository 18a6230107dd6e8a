"""`export` and `import`."""

from pathlib import Path

from evomagentic.agents.workshop import LentTeam
from evomagentic.backends.models.caller import Meter
from evomagentic.cli.options import Flags, settings_from
from evomagentic.cli.terminal import count, note, write_json
from evomagentic.core.errors import InputError
from evomagentic.core.settings import Settings
from evomagentic.graph.builder import provide
from evomagentic.graph.shipping import Manifest, export_namespace, import_namespace

_ALONE: dict[str, object] = {"mcp": None, "web": False, "approve": ()}


def export_learned(flags: Flags, path: Path) -> int:
    settings = settings_from(flags)
    return _done(export_namespace(settings, path.expanduser()), settings, f"Wrote {path}")


def import_learned(flags: Flags, path: Path) -> int:
    settings = settings_from(flags)
    if settings.frozen:
        raise InputError("Nothing can be imported while `frozen` is set. Import first, and then serve with it.")
    # Only the sandbox is used, so no provider has to be set up.
    bare = settings.model_copy(update={"role_models": {}, "teacher": None, "base_url": None, "agents": ()} | _ALONE)
    workshop = LentTeam(provide("local", bare), Meter(settings, {}, 0), note)
    manifest = import_namespace(settings, path.expanduser(), workshop)
    for name in ("embeddings", "policy_rule"):
        if (theirs := getattr(manifest, name)) != getattr(settings, name):
            note(f"It was made with {name} = {theirs}. Use the same to get the same runs.", "yellow")
    return _done(manifest, settings, f"Imported into the namespace {settings.namespace}")


def _done(manifest: Manifest, settings: Settings, what: str) -> int:
    if settings.json_output:
        write_json(manifest.model_dump())
    counts = (count(number, name.replace("_", " ").removesuffix("s")) for name, number in manifest.counts.items())
    note(f"{what}: {', '.join(counts)}.")
    return 0

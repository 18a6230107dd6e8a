"""Describe an evaluation in a manifest, and refuse to resume it with other tasks or settings."""

import os
import platform
import re
import tempfile
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from evomagentic.backends.models.prompt import digest
from evomagentic.core.errors import InputError
from evomagentic.core.settings import Settings
from evomagentic.evals.benchmarks.stream import Stream
from evomagentic.evals.conditions import code_digest, folder_name
from evomagentic.evals.records import (
    MANIFEST,
    Manifest,
    RecordedFigures,
    Sample,
    drop_records,
    read_manifest,
    write_manifest,
)

_PACKAGES = (
    "evomagentic",
    "langgraph",
    "langchain-core",
    "llama-cpp-python",
    "onnxruntime",
    "math-verify",
    "autogen-agentchat",
    "agent-framework-core",
)
# These cannot change a result, so they may differ when an evaluation resumes.
_INCIDENTAL = {"api_key", "home", "json_output", "retries", "request_timeout", "allowed_folders"}
_INCIDENTAL |= {"learn", "frozen", "seed", "requests_per_minute", "keep_days"}
_INCIDENTAL |= {"database", "database_schema", "chroma_url"}


def describe(
    benchmark: str,
    conditions: list[str],
    streams: dict[int, Stream],
    settings: Settings,
    sandbox: str,
    feedback_rate: float,
) -> Manifest:
    server = re.sub(r"(?<=//)[^/]*@|\?.*", "", settings.base_url) if settings.base_url else None
    return Manifest(
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        benchmark=benchmark,
        conditions=conditions,
        model=settings.model,
        feedback_rate=feedback_rate,
        samples=[_sample(seed, stream) for seed, stream in streams.items()],
        now=settings.now or datetime.now().astimezone().replace(hour=12, minute=0, second=0, microsecond=0),
        recorded=_recorded(next(iter(streams.values()))),
        settings=settings.model_dump(mode="json", exclude=_INCIDENTAL) | {"base_url": server, "sandbox": sandbox},
        versions={"python": platform.python_version(), **_versions()},
        code={name: code_digest(name) for name in conditions if ":" in name},
        machine=f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores",
    )


def _sample(seed: int, stream: Stream) -> Sample:
    names = [[f"{example.benchmark}/{example.id}" for example in part] for part in (stream.examples, stream.held_out)]
    texts = [(example.text, example.expected) for example in [*stream.examples, *stream.held_out]]
    return Sample(seed=seed, stream=names[0], held_out=names[1], digest=digest(texts))


def _recorded(stream: Stream) -> dict[str, RecordedFigures]:
    figures: dict[str, RecordedFigures] = {}
    for run in stream.recorded:
        total = figures.setdefault(run.stratum, RecordedFigures())
        total.runs += 1
        total.right += run.right
        total.harmful += run.harmful
        total.calls += run.calls
    return figures


def _versions() -> dict[str, str]:
    versions = {}
    for package in _PACKAGES:
        with suppress(PackageNotFoundError):
            versions[package] = version(package)
    return versions


def begin(folder: Path, wanted: Manifest, say: Callable[[str], None]) -> Manifest:
    """Start an evaluation or resume one. Conditions and repeats may be added to it.

    A condition whose code has changed starts again. Nothing else may change.
    """
    if (folder / MANIFEST).exists():
        earlier = read_manifest(folder)
        if changes := _changes(earlier, wanted):
            raise InputError(
                f"{folder} holds an evaluation with other {changes}. Repeat its options, or name a new --out."
            )
        conditions = list(dict.fromkeys([*earlier.conditions, *wanted.conditions]))
        samples = max(earlier.samples, wanted.samples, key=len)
        # The versions that it began with stand, and any that it went on with are added.
        versions = dict(earlier.versions)
        for package, number in wanted.versions.items():
            versions[package] = ", ".join(dict.fromkeys([*versions.get(package, number).split(", "), number]))
        for name in (name for name, code in wanted.code.items() if earlier.code.get(name, code) != code):
            say(f"The code of {name} has changed, so it runs again. Its last results are in {_set_aside(folder, name)}")
        update = {
            "conditions": conditions,
            "samples": samples,
            "versions": versions,
            "code": earlier.code | wanted.code,
        }
        wanted = earlier.model_copy(update=update)
    write_manifest(folder, wanted)
    return wanted


def _set_aside(folder: Path, condition: str) -> Path:
    """Move a condition's records, and what it learned, out of the evaluation."""
    (holder := folder / "superseded").mkdir(exist_ok=True)
    kept = Path(tempfile.mkdtemp(prefix=f"{folder_name(condition)}-", dir=holder))
    drop_records(folder, condition, kept)
    if (learned := folder / "conditions" / folder_name(condition)).exists():
        learned.rename(kept / "conditions")
    return kept


def _changes(earlier: Manifest, wanted: Manifest) -> str:
    if any(old != new for old, new in zip(earlier.samples, wanted.samples, strict=False)):
        return "tasks (the benchmark, its data, -n, --held-out or --seed differ)"
    old, new = ({**manifest.settings, "feedback_rate": manifest.feedback_rate} for manifest in (earlier, wanted))
    names = [name for name in old if name in new and old[name] != new[name]]
    return "settings: " + ", ".join(f"{name} was {old[name]!r}" for name in names) if names else ""

"""Find a local model's GGUF file, downloading and converting it the first time."""

import hashlib
import tempfile
from pathlib import Path

import platformdirs
from filelock import FileLock
from rich.console import Console
from rich.progress import Progress

from evomagentic.core.errors import EvomagenticError, InputError, OutageError

DEFAULT, SMALL = "HuggingFaceTB/SmolLM3-3B", "HuggingFaceTB/SmolLM2-1.7B-Instruct"
NICKNAMES = {"": DEFAULT, "small": SMALL}
"""What `local` and `local:small` stand for."""

_READY_MADE = {
    DEFAULT: ("ggml-org/SmolLM3-3B-GGUF", "SmolLM3-Q4_K_M.gguf"),
    SMALL: ("HuggingFaceTB/SmolLM2-1.7B-Instruct-GGUF", "smollm2-1.7b-instruct-q4_k_m.gguf"),
}
"""GGUF files from the makers of llama.cpp and of the model. Each is a third of its checkpoint's size."""

_DESCRIPTION = ["config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja"]


def cached_path(source: str) -> Path:
    """Where the converted model is kept. All homes share it."""
    folder = Path(source).expanduser()
    name = source.replace("/", "--")
    if folder.is_dir():
        stamps = sorted((path.name, path.stat().st_mtime_ns) for path in folder.iterdir())
        name = f"{folder.resolve().name}-{hashlib.sha256(repr((folder.resolve(), stamps)).encode()).hexdigest()[:12]}"
    return platformdirs.user_cache_path("evomagentic", appauthor=False) / "models" / f"{name}.Q4_0.gguf"


def is_ready(source: str) -> bool:
    """Whether the model can be loaded without a download or a conversion."""
    if source.endswith(".gguf"):
        return Path(source).expanduser().is_file() or source.startswith(("/", ".", "~")) or source.count("/") < 2
    return bool(_kept(source))


def fetch(source: str) -> Path:
    """The GGUF file for a path, a checkpoint's folder, a hub repository, or `owner/repository/file.gguf`."""
    if source.endswith(".gguf"):
        return _gguf(source)
    if not Path(source).expanduser().is_dir() and (source.count("/") != 1 or source.startswith(("/", ".", "~"))):
        raise InputError(f"local:{source} is not a .gguf file, a folder or an <owner>/<repository> on the hub.")
    if not _kept(source):
        (target := cached_path(source)).parent.mkdir(parents=True, exist_ok=True)
        with FileLock(target.with_suffix(".lock")):
            if not _kept(source):
                _build(source, target)
    return _kept(source)[0]


def _kept(source: str) -> list[Path]:
    converted = cached_path(source)
    ready_made = [converted.with_name(_READY_MADE[source][1])] if source in _READY_MADE else []
    return [path for path in (converted, *ready_made) if path.exists()]


def _gguf(source: str) -> Path:
    path = Path(source).expanduser()
    if path.is_file():
        return path
    if len(path.parts) < 3 or source.startswith(("/", ".", "~")) or Path(path.parts[0]).exists():
        raise InputError(f"There is no model file {source}.")
    owner, repository, name = source.split("/", 2)
    path = _download(f"{owner}/{repository}", [name]) / name
    if not path.is_file():
        raise InputError(f"{owner}/{repository} has no file {name}.")
    return path


def _build(source: str, target: Path) -> None:
    from evomagentic.backends.models.local.convert import check_convertible, convert

    console = Console(stderr=True, markup=False, highlight=False)
    console.print(f"Preparing {source}, once, into {target.parent}")
    # The checkpoint is several times the size of the result, so it is not kept.
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        if source in _READY_MADE:
            repository, name = _READY_MADE[source]
            try:
                (_download(repository, [name], Path(scratch) / "ready") / name).replace(target.with_name(name))
                return
            except (EvomagenticError, FileNotFoundError):
                console.print(f"{repository} cannot be downloaded, so the model is made from its checkpoint.")
        folder = Path(source).expanduser()
        remote = not folder.is_dir()
        if remote:
            folder = _download(source, _DESCRIPTION, Path(scratch))
        check_convertible(folder, source)
        if remote:
            _download(source, ["model*.safetensors"], folder)
        if not any(folder.glob("*.safetensors")):
            raise InputError(f"{source} has no safetensors weights. Name a .gguf file instead.")
        with Progress(console=console) as progress:
            bar = progress.add_task("Converting", total=1)
            convert(folder, target, lambda share: progress.update(bar, completed=share))


def _download(repository: str, patterns: list[str], folder: Path | None = None) -> Path:
    from huggingface_hub import snapshot_download
    from huggingface_hub.errors import RepositoryNotFoundError

    try:
        return Path(snapshot_download(repository, allow_patterns=patterns, local_dir=folder))
    except RepositoryNotFoundError as error:
        raise InputError(
            f"The hub has no model {repository}, or it is gated: check the name, or set HF_TOKEN."
        ) from error
    except Exception as error:
        raise OutageError(
            f"Could not download {repository}: {error}. Check the connection, or use local:<file>.gguf."
        ) from error

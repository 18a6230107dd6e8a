"""Download a benchmark from its home on the Hugging Face hub."""

from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path

from evomagentic.core.errors import InputError, OutageError
from evomagentic.evals.benchmarks.extra import require


@dataclass(frozen=True)
class Hub:
    """Where on the hub a benchmark's files are."""

    repository: str
    pattern: str
    """Matches the data files' paths in the repository."""
    beside: str | None = None
    """Matches further files that the tasks need."""


def download(name: str, hub: Hub) -> list[Path]:
    """The data files, from the hub's cache when they are there already."""
    client = require("huggingface_hub", f"Loading {name} without --data")
    errors = require("huggingface_hub.errors", f"Loading {name} without --data")
    where = f"{name} ({hub.repository} on the Hugging Face hub)"
    way_out = "download it yourself and pass --data"
    try:
        folder = Path(
            client.snapshot_download(
                hub.repository,
                repo_type="dataset",
                allow_patterns=[hub.pattern, *filter(None, [hub.beside])],
            )
        )
    except errors.GatedRepoError as error:
        raise InputError(
            f"{where} is gated. Accept its terms on its page and log in with `hf auth login`, or {way_out}."
        ) from error
    except errors.RepositoryNotFoundError as error:
        raise InputError(f"{where} was not found, or needs a login. Run `hf auth login`, or {way_out}.") from error
    except Exception as error:
        # The client lets its HTTP library's errors through, and that library differs between its versions.
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise OutageError(f"{where} is out of reach: {cause}. Try again later, or {way_out}.") from error
    files = [path for path in sorted(folder.rglob("*")) if fnmatch(path.relative_to(folder).as_posix(), hub.pattern)]
    if not files:
        raise InputError(f"{where} has no file like {hub.pattern}. Check the name, or {way_out}.")
    return files

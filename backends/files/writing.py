"""Write a file, replacing an earlier one only once the new one is whole."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from evomagentic.backends.folders import atomic_draft
from evomagentic.core.errors import InputError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield the path to write to. Once complete it replaces `path`, with its mode. A failure raises InputError."""
    try:
        with atomic_draft(path) as draft:
            if path.is_file():
                draft.touch(0o600)
                draft.chmod(path.stat().st_mode & 0o777 | 0o600)
            yield draft
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Check that its folder is writable.") from error

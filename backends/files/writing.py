"""Write a file, replacing an earlier one only once the new one is whole."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from evomagentic.core.errors import InputError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives the path to write to."""
    partial = path.parent / f"{path.name}.part"
    try:
        yield partial
        partial.replace(path)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Check that its folder is writable.") from error
    finally:
        with suppress(OSError):
            partial.unlink()


def write_whole(path: Path, text: str) -> None:
    """For a file of the home's, whose faults are not the user's input."""
    (partial := path.with_suffix(".part")).write_text(text, encoding="utf-8")
    partial.replace(path)

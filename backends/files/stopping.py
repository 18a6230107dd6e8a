"""Lets long reading and copying end as soon as the run is cancelled or out of time."""

import io
import shutil
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import IO, TypeVar

from evomagentic.core.concurrency import raise_if_stopped

T = TypeVar("T")

_ITEMS_AT_A_TIME = 1000
_BYTES_AT_A_TIME = 4_000_000


def interruptible(items: Iterable[T]) -> Iterator[T]:
    """Yield the items, and raise if the run is cancelled or out of time, checking every thousand items."""
    remaining = iter(items)
    for first in remaining:
        raise_if_stopped()
        yield first
        yield from islice(remaining, _ITEMS_AT_A_TIME)


class InterruptibleBytes(io.BytesIO):
    """A stream whose reads raise once the run has stopped, to interrupt a library that parses a file in one call."""

    def read(self, size: int | None = -1, /) -> bytes:
        raise_if_stopped()
        return super().read(size)


def copy_stream(source: IO[bytes], target: IO[bytes]) -> None:
    while chunk := source.read(_BYTES_AT_A_TIME):
        raise_if_stopped()
        target.write(chunk)


def copy_contents(source: Path, target: Path) -> None:
    with source.open("rb") as reading, target.open("wb") as writing:
        copy_stream(reading, writing)


def copy_with_mode(source: str, target: str) -> None:
    """An interruptible `shutil.copy2`, for `shutil.copytree`."""
    raise_if_stopped()
    copy_contents(Path(source), Path(target))
    shutil.copystat(source, target)

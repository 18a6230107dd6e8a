"""Zip archives, within limits on what they unpack to."""

import io
import shutil
import zipfile
import zlib
from pathlib import Path, PurePosixPath, PureWindowsPath

from evomagentic.backends.files.stopping import copy_stream
from evomagentic.backends.files.tree import size_text
from evomagentic.core.errors import InputError

LARGEST_UNPACKED = 500_000_000
MOST_MEMBERS = 10_000

_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError)


def members(source: bytes | Path, name: str) -> list[zipfile.ZipInfo]:
    """List an archive's files and enforce the limits. The stated sizes hold, since zipfile never unpacks more."""
    try:
        with zipfile.ZipFile(io.BytesIO(source) if isinstance(source, bytes) else source) as archive:
            found = [one for one in archive.infolist() if not one.is_dir() and not one.filename.startswith("__MACOSX/")]
    except _DAMAGE as error:
        raise InputError(f"{name} is damaged ({error}). Get a whole copy.") from error
    if len(found) > MOST_MEMBERS:
        raise InputError(f"{name} holds {len(found):,} files, and the limit is {MOST_MEMBERS:,}. Give it fewer.")
    if (size := sum(one.file_size for one in found)) > LARGEST_UNPACKED:
        raise InputError(f"{name} unpacks to {size_text(size)}, and the limit is {size_text(LARGEST_UNPACKED)}.")
    if any(one.flag_bits & 1 for one in found):
        raise InputError(f"{name} has a password. Unpack it yourself, and attach the folder.")
    return found


def listing(data: bytes, name: str) -> str:
    return "".join(f"{one.filename} ({size_text(one.file_size)})\n" for one in members(data, name))


def unpack(source: Path, folder: Path) -> None:
    """Unpack an archive into a new folder, as plain files only. Nested archives stay packed."""
    found = members(source, source.name)
    try:
        folder.mkdir()
        with zipfile.ZipFile(source) as archive:
            for one in found:
                path = PurePosixPath(one.filename.replace("\\", "/"))
                if path.is_absolute() or ".." in path.parts or any(PureWindowsPath(part).drive for part in path.parts):
                    raise InputError(f"it holds {one.filename!r}, which leads outside it")
                (target := folder.joinpath(*path.parts)).parent.mkdir(parents=True, exist_ok=True)
                with archive.open(one) as packed, target.open("wb") as file:
                    copy_stream(packed, file)
    except (*_DAMAGE, OSError) as error:
        shutil.rmtree(folder, ignore_errors=True)
        raise InputError(f"Cannot unpack {source.name}: {getattr(error, 'strerror', None) or error}.") from error

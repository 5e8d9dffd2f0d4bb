"""The part of the cache for backbones, frozen weights and features. Its size is bounded.

Any file in it can be made or fetched again, so those that were used longest ago make room.
"""

import hashlib
import os
import shutil
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import IO

from trainables.data.cache import cache_root
from trainables.errors import InputError

LIMIT_VARIABLE, _DEFAULT_GIGABYTES = "TUNEFLEET_FROZEN_CACHE_GB", "20"
# An empty file with this ending, in a checkpoint, says that it needs the file of that name.
NEEDS = ".needed"
_IN_USE_SECONDS = 3600  # weights that were used this recently stay, since a worker may need them


def folder() -> Path:
    (path := cache_root() / "frozen").mkdir(parents=True, exist_ok=True)
    return path


def most_bytes() -> float:
    text = os.environ.get(LIMIT_VARIABLE, _DEFAULT_GIGABYTES)
    try:
        return 1e9 * float(text)
    except ValueError:
        raise InputError(f"{LIMIT_VARIABLE} is {text!r}; give a number of gigabytes") from None


def find(name: str) -> Path | None:
    """This counts as using it."""
    try:
        os.utime(path := folder() / name)
    except FileNotFoundError:
        return None
    return path


def find_intact(name: str) -> Path | None:
    """For a file that `add` has named. One that fails its checksum is deleted."""
    if (path := find(name)) is None:
        return None
    if _checksum_of(path, path.stat().st_size, path.stat().st_ino) == path.stem:
        return path
    path.unlink(missing_ok=True)
    return None


@cache
def _checksum_of(path: Path, size: int, inode: int) -> str:
    with path.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def add(content: IO[bytes], suffix: str) -> str:
    """Returns its name: the content's SHA-256, and the suffix."""
    content.seek(0)
    name: str = hashlib.file_digest(content, "sha256").hexdigest() + suffix  # type: ignore[call-overload]
    if find_intact(name) is None:
        make_room(content.seek(0, os.SEEK_END))
        content.seek(0)
        with tempfile.NamedTemporaryFile(dir=folder(), delete_on_close=False) as partial:
            shutil.copyfileobj(content, partial)
            partial.flush()
            os.fsync(partial.fileno())
            Path(partial.name).replace(folder() / name)
    return name


def make_room(size: int) -> None:
    """Features go first, since they need no network. A process that has one open can read on."""
    files = []
    for path in folder().iterdir():
        with suppress(FileNotFoundError):
            files.append(
                (path.suffix != ".features", path.stat().st_mtime, path.stat().st_size, path)
            )
    used = sum(file[2] for file in files)
    allowed = min(most_bytes(), used + shutil.disk_usage(folder()).free / 2)
    recent = max((file[1] for file in files), default=0) - _IN_USE_SECONDS
    for is_weights, last_used, taken, path in sorted(files):
        if used + size > allowed and not (is_weights and last_used > recent):
            path.unlink(missing_ok=True)
            used -= taken

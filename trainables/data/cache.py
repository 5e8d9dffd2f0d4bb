"""Decoded data sets on local disk, each in a folder that is named by its fingerprint."""

import json
import os
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from filelock import FileLock
from platformdirs import user_cache_path

from trainables.data import shards
from trainables.data.images import DataShape, Integers, Labelled, Sides
from trainables.errors import InputError

ABOUT_FILE, ROWS_FILE = "about.json", "rows.npz"
LAYOUT = 4  # raise it when decoding or these files change
_BLOCK_BYTES = 1 << 22


@dataclass(frozen=True)
class Rows:
    """All that is known of each image, but its pixels."""

    labels: Integers
    given: Sides  # the split that the files put it in
    groups: Integers  # -1 if it has none
    copies: Integers  # the row of the first identical image
    units: Integers


@dataclass(frozen=True)
class Cached:
    directory: Path
    shape: DataShape
    fingerprint: str  # of the decoded content, so a copy elsewhere has the same one
    count: int
    per_shard: int
    bit_depth: int  # that its 16-bit images use, or 0 if it has none
    files: dict[str, tuple[int, int]] = field(repr=False)  # the size and CRC-32 of each

    @classmethod
    def described_by(cls, about: bytes, directory: Path) -> Self:
        fields: dict[str, Any] = json.loads(about)
        shape = DataShape(tuple(fields.pop("image")), tuple(fields.pop("class_names")))
        files = {name: (size, crc) for name, (size, crc) in fields.pop("files").items()}
        return cls(directory, shape, files=files, **fields)

    def about(self) -> bytes:
        names = ("fingerprint", "count", "per_shard", "bit_depth", "files")
        return json.dumps(vars(self.shape) | {n: getattr(self, n) for n in names}).encode()

    @cached_property
    def rows(self) -> Rows:
        with np.load(self.directory / ROWS_FILE) as arrays:
            return Rows(**arrays)

    @cached_property
    def whole(self) -> Labelled:
        images = shards.open_images(self.directory, (self.count, *self.shape.image), self.per_shard)
        return Labelled(images, self.rows.labels, self.rows.units)


def cache_root() -> Path:
    return Path(os.environ.get("TUNEFLEET_CACHE") or user_cache_path("tunefleet")).absolute()


def data_folder() -> Path:
    return cache_root() / f"data-{LAYOUT}"


def lookup(fingerprint: str) -> Cached | None:
    """None unless every file is there. A tool that cleans old files may have deleted only some."""
    directory = data_folder() / fingerprint
    try:
        cached = Cached.described_by((directory / ABOUT_FILE).read_bytes(), directory)
        sizes = ((directory / name).stat().st_size == n for name, (n, _) in cached.files.items())
        return cached if all(sizes) else None
    except OSError, ValueError:
        return None


def size_and_crc(path: Path) -> tuple[int, int]:
    crc = 0
    with path.open("rb") as file:
        while block := file.read(_BLOCK_BYTES):
            crc = zlib.crc32(block, crc)
        return file.tell(), crc


@contextmanager
def writing(name: str) -> Iterator[None]:
    """One process at a time writes an entry. A fault of the disk is explained."""
    try:
        data_folder().mkdir(parents=True, exist_ok=True)
        with FileLock(data_folder() / f"{name}.lock"):
            yield
    except OSError as error:
        raise InputError(
            f"cannot cache the images in {cache_root()}: {error.strerror or error}; "
            "set TUNEFLEET_CACHE to a folder with room"
        ) from error


def require_disk(needed: int, what: str) -> None:
    if needed > (free := shutil.disk_usage(data_folder()).free):
        raise InputError(
            f"{what} take {needed / 1e9:,.1f} GB, and the disk of {cache_root()} has "
            f"{free / 1e9:,.1f} GB free; lower data.image_size, set data.limit, clear that "
            "folder, or set TUNEFLEET_CACHE to one with room"
        )

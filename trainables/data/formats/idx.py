"""IDX, the format of MNIST: a file of images and a file of labels for each split."""

import gzip
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from posixpath import basename
from typing import Any

import numpy as np

from trainables.data.columns import Columns
from trainables.data.formats.raw_arrays import chunks_of
from trainables.data.images import Pixels
from trainables.data.listing import Listing, split_of
from trainables.data.parts import ArrayImages, Part
from trainables.errors import InputError

_NAME = re.compile(r"(.*?)(images|labels)[-._]idx\d([-._]ubyte)?(\.gz)?", re.IGNORECASE)


def pick(names: list[str]) -> list[str]:
    return [name for name in names if _NAME.fullmatch(name)]


def read(listing: Listing, names: list[str], columns: Columns) -> list[Part]:
    # Downloads often hold each file twice: packed and unpacked, or again in a folder of its own.
    pairs: dict[str, dict[str, str]] = {}
    for name in sorted(set(names) - _deeper_copies(names), reverse=True):
        if match := _NAME.fullmatch(name):
            pairs.setdefault(match[1], {})[match[2].lower()] = name
    parts: dict[str, Part] = {}
    for prefix, pair in pairs.items():
        origin = listing.path(min(pair.values()))
        if len(pair) < 2:
            raise InputError(f"{origin} is half of a pair; give a folder with images and labels")
        if (split := split_of(prefix)) in parts:
            raise InputError(f"{origin} and {parts[split].origin} are two data sets; give one")
        with _opened(listing, pair["labels"], 1) as (stream, shape):
            labels = np.frombuffer(stream.read(), np.uint8).reshape(shape).ravel().tolist()
        with _opened(listing, pair["images"], 3) as (_, shape):
            count, *image = (*shape, 1)[:4]
        if count != len(labels):
            raise InputError(f"{origin} has {count} images but {len(labels)} labels")
        images = ArrayImages(tuple(image), partial(_images, listing, pair["images"]))
        parts[split] = Part(origin, split, labels, images)
    return list(parts.values())


def _deeper_copies(names: list[str]) -> set[str]:
    """The files for which a shallower folder has the same split's images, or its labels."""
    groups: dict[tuple[str, bool], list[str]] = {}
    for name in names:
        is_labels = "labels" in basename(name).lower()
        groups.setdefault((split_of(name), is_labels), []).append(name)
    deeper: set[str] = set()
    for group in groups.values():
        shallowest = min(name.count("/") for name in group)
        deeper.update(name for name in group if name.count("/") > shallowest)
    return deeper


def _images(listing: Listing, name: str) -> Iterator[Pixels]:
    with _opened(listing, name, 3) as (stream, shape):
        yield from chunks_of(stream, (*shape, 1)[:4], np.dtype(np.uint8))


@contextmanager
def _opened(listing: Listing, name: str, axes: int) -> Iterator[tuple[Any, tuple[int, ...]]]:
    """The file after its header, and the shape that the header gives."""
    with listing.reading(name, "IDX", zlib.error) as file:
        stream = gzip.open(file) if basename(name).lower().endswith(".gz") else file  # noqa: SIM115
        header = stream.read(4)
        if header[:3] != b"\0\0\x08" or header[3:] not in (bytes([axes]), bytes([axes + 1])):
            raise ValueError(f"it does not begin as unsigned bytes in {axes} dimensions do")
        yield stream, tuple(np.frombuffer(stream.read(4 * header[3]), ">u4").tolist())

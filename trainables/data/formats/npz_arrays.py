"""The arrays in an `.npz`. Those of images are read as a stream, and brought to whole numbers."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from trainables.data.formats.raw_arrays import chunks_of
from trainables.data.images import require_memory
from trainables.data.listing import Listing
from trainables.data.parts import ArrayImages
from trainables.errors import InputError

_CHANNELS = (1, 3, 4)


@dataclass(frozen=True)
class StoredArray:
    listing: Listing
    name: str  # of the file
    key: str
    shape: tuple[int, ...]
    is_fortran: bool
    kind: np.dtype[Any]

    @property
    def origin(self) -> str:
        return f"{self.listing.path(self.name)}: {self.key}"

    def whole(self) -> NDArray[Any]:
        with _archive(self.listing, self.name) as archive, archive.open(f"{self.key}.npy") as file:
            array: NDArray[Any] = npy.read_array(file, allow_pickle=False)
        return array.astype(str) if array.dtype.kind == "S" else array  # bytes

    def chunks(self) -> Iterator[NDArray[Any]]:
        if self.is_fortran:  # no image is in one piece
            require_memory(self.shape, self.kind.itemsize, "save np.ascontiguousarray(images)")
            yield self.whole()
            return
        with _archive(self.listing, self.name) as archive, archive.open(f"{self.key}.npy") as file:
            _header(file)
            yield from chunks_of(file, self.shape, self.kind)

    @cached_property
    def extremes(self) -> tuple[float, float]:
        ends = np.array([(0, 0), *((c.min(initial=0), c.max(initial=0)) for c in self.chunks())])
        return float(ends[:, 0].min()), float(ends[:, 1].max())


def arrays_in(listing: Listing, name: str) -> dict[str, StoredArray]:
    found = {}
    with _archive(listing, name) as archive:
        for member in (member for member in archive.namelist() if member.endswith(".npy")):
            with archive.open(member) as file:
                key = member.removesuffix(".npy")
                found[key] = StoredArray(listing, name, key, *_header(file))
    return found


@contextmanager
def _archive(listing: Listing, name: str) -> Iterator[zipfile.ZipFile]:
    with listing.reading(name, ".npz", zipfile.BadZipFile, zlib.error) as file:
        yield zipfile.ZipFile(file)


def _header(file: Any) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    is_version_1 = npy.read_magic(file) == (1, 0)
    return (npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0)(file)


def as_images(arrays: list[StoredArray]) -> list[ArrayImages]:
    """With one scale for all, or a dark split of 0-255 could pass for one of 0-1."""
    for array in arrays:
        if array.kind.kind not in "biuf":
            raise InputError(f"{array.origin} cannot be read: it holds {array.kind}, not numbers")
    shapes = list(map(_image_shape, arrays))
    are_bytes = all(array.kind == np.uint8 for array in arrays)  # which spares reading them twice
    brightest = 255 if are_bytes else max(array.extremes[1] for array in arrays)
    return [
        ArrayImages(shape, partial(_images, array, _scale(array, brightest)))
        for array, shape in zip(arrays, shapes, strict=True)
    ]


def _scale(array: StoredArray, brightest: float) -> int | None:
    """What brings it to 0-255. None for bytes, and for 16-bit pixels, which decoding scales."""
    if array.kind == np.uint8:
        return None
    low, high = array.extremes
    if array.kind.kind in "iu" and low >= 0 and 256 < brightest < 2**16:
        return None
    if not (low >= -0.1 and brightest <= 256):
        raise InputError(
            f"{array.origin} runs from {low:g} to {high:g}; save pixels in 0-255 or 0-1, or as "
            "uint16, and set normalization in the space"
        )
    if array.kind.kind in "fb" and brightest < 1.5:  # resizing may overshoot 1
        return 255
    if array.kind.kind == "f" and brightest < 32 and any((c % 1).any() for c in array.chunks()):
        raise InputError(f"{array.origin} reaches {brightest:g}; save pixels in 0-255 or 0-1")
    return 1


def _images(array: StoredArray, scale: int | None) -> Iterator[NDArray[Any]]:
    for chunk in array.chunks():
        if scale:
            chunk = np.asarray(np.rint(np.clip(chunk * np.float32(scale), 0, 255)), np.uint8)
        elif chunk.dtype != np.uint8:
            chunk = chunk.astype(np.uint16)
        if chunk.ndim == 3:
            yield chunk[..., None]
        else:
            yield chunk if chunk.shape[3] in _CHANNELS else chunk.transpose(0, 2, 3, 1)


def _image_shape(array: StoredArray) -> tuple[int, ...]:
    shape = array.shape[1:]
    if len(shape) == 2:
        return (*shape, 1)
    if len(shape) == 3 and shape[2] in _CHANNELS:
        return shape
    if len(shape) == 3 and shape[0] in _CHANNELS:
        return (*shape[1:], shape[0])
    raise InputError(
        f"{array.origin} has shape {array.shape}; reshape it to (images, height, width), "
        "or add 1, 3 or 4 channels"
    )

"""Decoded images on disk: files of raw pixels, each with the same number of images."""

import math
import os
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from trainables.data.images import Images, Integers, Pixels

_MOST_MAPPED_BYTES = 256_000_000  # a data set up to this size is one shard
_SHARD_BYTES = 32_000_000
_READS_AT_ONCE = 128  # each may need a file of its own open


def images_per_shard(shape: tuple[int, ...]) -> int:
    if math.prod(shape) <= _MOST_MAPPED_BYTES:
        return shape[0]
    return max(1, _SHARD_BYTES // math.prod(shape[1:]))


def shard_name(number: int) -> str:
    return f"images-{number:06}.u8"


def write(chunks: Iterable[Pixels], directory: Path, per_shard: int) -> None:
    done = 0
    for chunk in chunks:
        while len(chunk):
            number, place = divmod(done, per_shard)
            fitting, chunk = np.split(chunk, [per_shard - place])
            with (directory / shard_name(number)).open("ab") as file:
                file.write(np.ascontiguousarray(fitting).data)
            done += len(fitting)


def open_images(directory: Path, shape: tuple[int, ...], per_shard: int) -> Images:
    if per_shard < shape[0]:
        return Shards(directory, shape, per_shard)
    # A plain view, since indexing a memmap is slower.
    return np.asarray(np.memmap(directory / shard_name(0), np.uint8, "r", shape=shape))


class Shards:
    """Reads each image when it is asked for, and so holds none in memory.

    A memory map would do badly here: at each miss it reads the image's neighbours too.
    """

    def __init__(self, directory: Path, shape: tuple[int, ...], per_shard: int) -> None:
        self.shape, self._per_shard = shape, per_shard
        self._image_bytes = math.prod(shape[1:])
        count = math.ceil(shape[0] / per_shard)
        self._paths = [str(directory / shard_name(number)) for number in range(count)]

    def __getitem__(self, rows: Integers) -> Pixels:
        wanted = np.ravel(rows)
        images = np.empty((len(wanted), self._image_bytes), np.uint8)
        order = np.argsort(wanted)  # the disk's order
        for start in range(0, len(order), _READS_AT_ONCE):
            positions = order[start : start + _READS_AT_ONCE]
            self._read(wanted[positions], [images[position] for position in positions])
        return images.reshape(*np.shape(rows), *self.shape[1:])

    def _read(self, rows: Integers, targets: list[Pixels]) -> None:
        numbers, places = np.divmod(rows, self._per_shard)
        reads = list(zip(numbers.tolist(), (places * self._image_bytes).tolist(), strict=True))
        with ExitStack() as stack:
            files = {}
            for number in np.unique(numbers).tolist():
                files[number] = os.open(self._paths[number], os.O_RDONLY)
                stack.callback(os.close, files[number])
            if hasattr(os, "posix_fadvise"):  # the disk can then serve them all at once
                for number, offset in reads:
                    os.posix_fadvise(
                        files[number], offset, self._image_bytes, os.POSIX_FADV_WILLNEED
                    )
            for (number, offset), target in zip(reads, targets, strict=True):
                if os.preadv(files[number], [target.data], offset) != self._image_bytes:
                    raise OSError(f"{self._paths[number]} has been cut short")

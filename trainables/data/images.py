"""The decoded form that every reader produces."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from trainables.errors import InputError
from trainables.hardware import free_memory

Pixels = NDArray[np.uint8]  # image, row, column, channel
Integers = NDArray[np.int64]
Size = tuple[int, int]  # height, width

# Called with what is being done, how much of it is done, and how much there is.
Progress = Callable[[str, int, int], None]


@dataclass(frozen=True)
class Labelled:
    images: Pixels
    labels: Integers


@dataclass(frozen=True)
class Decoded:
    train: Labelled
    test: Labelled | None
    class_names: tuple[str, ...]


@dataclass(frozen=True)
class Source:
    """Data that has been found but not read. `identity` changes when its files do."""

    identity: str
    decode: Callable[[Progress], Decoded]


@dataclass(frozen=True)
class DataShape:
    """All that a model must know of the data to be built."""

    image: tuple[int, int, int]
    class_names: tuple[str, ...]


def require_room(count: int, image: tuple[int, ...], item_bytes: int = 1) -> None:
    """Refuse images that need over half of the free memory, since reading may copy them once."""
    needed, free = count * math.prod(image) * item_bytes, free_memory()
    if needed > free / 2:
        raise InputError(
            f"{count:,} images of {'x'.join(map(str, image))} take {needed / 1e9:,.1f} GB, over "
            f"half of the {free / 1e9:,.1f} GB of free memory; use fewer or smaller images "
            "(data.image_size shrinks image files as they are read)"
        )

"""The words that all of this package uses for images."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from trainables.errors import InputError
from trainables.hardware import free_memory

Pixels = NDArray[np.uint8]  # image, row, column, channel
Integers = NDArray[np.int64]
Mask = NDArray[np.bool_]
Size = tuple[int, int]  # height, width

# For each image, the fold that validates on it, counted from 0, or else one of these.
Sides = NDArray[np.int8]
VALIDATION = 0  # without folds, there is only the first
TRAINING, UNUSED, TEST = -1, -2, -3

# Called with what is being done, how much of it is done, and how much there is.
Progress = Callable[[str, int, int], None]


class Images(Protocol):
    """A source of decoded images: an array, a memory map or shards."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, rows: Integers, /) -> Pixels:
        """A copy of these images."""


@dataclass(frozen=True)
class Labelled:
    images: Images
    labels: Integers
    units: Integers | None = None  # equal for images that belong together; see units.py


@dataclass(frozen=True)
class DataShape:
    """All that a model must know of the data to be built."""

    image: tuple[int, int, int]
    class_names: tuple[str, ...]


def ranks_in_class(sorted_classes: Integers) -> Integers:
    """For each item, how many of its class come before it: 0 0 0 1 1 gives 0 1 2 0 1."""
    return np.arange(len(sorted_classes)) - np.searchsorted(sorted_classes, sorted_classes)


def require_memory(shape: tuple[int, ...], item_bytes: int, remedy: str) -> None:
    """For the few places that need all the images in one array."""
    needed, free = math.prod(shape) * item_bytes, free_memory()
    if needed > free:
        raise InputError(
            f"{shape[0]:,} images of {'x'.join(map(str, shape[1:]))} need {needed / 1e9:,.1f} GB "
            f"of memory, and {free / 1e9:,.1f} GB is free; {remedy}"
        )

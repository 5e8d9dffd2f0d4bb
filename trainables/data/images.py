"""The decoded form that every reader produces."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]  # image, row, column, channel
Integers = NDArray[np.int64]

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

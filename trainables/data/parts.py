"""What every format's reader returns, and how those parts become one data set."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from trainables.data import decoding
from trainables.data.images import Decoded, Labelled, Pixels, Progress, Size
from trainables.errors import InputError


@dataclass(frozen=True)
class Part:
    origin: str  # for messages
    split: str  # train, validation, test, or empty if its name does not say
    labels: list[Any]
    images: Pixels | Iterable[decoding.Encoded]
    class_names: Sequence[str] | None = None


def assemble(parts: Sequence[Part], size: Size | None, progress: Progress) -> Decoded:
    train, test = _by_split(parts)
    names, index = _classes(train, test)
    labels = np.array([n for part in train + test for n in _indices(part, index)], np.int64)
    images = _pixels(train + test, len(labels), size, progress)
    cut = sum(len(part.labels) for part in train)
    return Decoded(
        Labelled(images[:cut], labels[:cut]),
        Labelled(images[cut:], labels[cut:]) if test else None,
        names,
    )


def _by_split(parts: Sequence[Part]) -> tuple[list[Part], list[Part]]:
    # Some published sets withhold their test labels, and mark that with -1.
    kept = [p for p in parts if p.labels and (p.split != "test" or any(n != -1 for n in p.labels))]
    train, unnamed, validation, test = (
        [part for part in kept if part.split == split]
        for split in ("train", "", "validation", "test")
    )
    if train and unnamed:
        raise InputError(f"{unnamed[0].origin} is in no split; put train or test in its name")
    if not (train or unnamed):
        raise InputError(f"it holds no training data, only {parts[0].origin}")
    if test:
        return train + unnamed + validation, test
    # A published validation split is held-out data, so it serves as the missing test split.
    return train + unnamed, validation


def _classes(train: list[Part], test: list[Part]) -> tuple[tuple[str, ...], dict[Any, int]]:
    """The class names, and the class of each value that a label may have."""
    names = train[0].class_names
    for part in train + test:
        if part.class_names is not None and part.class_names != names:
            raise InputError(f"{part.origin} names other classes than {train[0].origin}")
    if names:
        return tuple(names), {key: n for n, name in enumerate(names) for key in (n, name)}
    seen = {label for part in train for label in part.labels if _is_class(label)}
    values = sorted(seen, key=lambda value: (isinstance(value, str), value))
    shown = (int(value) if isinstance(value, float) else value for value in values)
    return tuple(map(str, shown)), {value: n for n, value in enumerate(values)}


def _is_class(label: Any) -> bool:
    """Whether the label is text, or a whole number that is not negative."""
    if isinstance(label, str):
        return True
    return isinstance(label, int | float) and label >= 0 and label % 1 == 0


def _indices(part: Part, index: dict[Any, int]) -> list[int]:
    for row, label in enumerate(part.labels):
        if isinstance(label, list | dict) or label not in index:
            raise InputError(f"{part.origin}: row {row}: label {label!r} is not a training class")
    return [index[label] for label in part.labels]


def _pixels(parts: list[Part], count: int, size: Size | None, progress: Progress) -> Pixels:
    arrays = [part.images for part in parts if isinstance(part.images, np.ndarray)]
    if not arrays:
        return decoding.decode(chain(*(part.images for part in parts)), count, size, progress)
    for part, array in zip(parts, arrays, strict=True):
        if len(array) != len(part.labels):
            raise InputError(f"{part.origin} has {len(array)} images but {len(part.labels)} labels")
        if not array.size:
            raise InputError(f"{part.origin} has images of shape {array.shape[1:]}")
        if not size and array.shape[1:3] != arrays[0].shape[1:3]:
            raise decoding.mixed_sizes(part.origin, array.shape[1:], arrays[0].shape[1:])
    arrays = [decoding.from_array(array, size) for array in arrays]
    channels = max(array.shape[3] for array in arrays)
    whole = np.empty((count, *arrays[0].shape[1:3], channels), np.uint8)
    return np.concatenate([np.broadcast_to(a, (*a.shape[:3], channels)) for a in arrays], out=whole)

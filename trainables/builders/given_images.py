"""Checks that a user's `fit` validates on images as they are given, and does not train on those."""

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

import keras
import numpy as np

from trainables.errors import SettingError

_MOST_READ = (
    400  # more than a rehearsal's images, so that a set of the user's own shows by its size
)
_COMPARED = 4


def first_images(validation: Any) -> Any:
    """Some distinct images of what `model.fit` is given: arrays, or batches of any kind."""
    batches = [validation] if isinstance(validation, tuple) else islice(validation, _MOST_READ)
    return distinct(keras.tree.flatten(batch)[0] for batch in batches)


def distinct(batches: Iterable[Any]) -> Any:
    rows: dict[bytes, Any] = {}
    for batch in batches:
        for image in np.asarray(batch[:_MOST_READ], np.float32):
            rows.setdefault(image.tobytes(), image)
        if len(rows) >= _MOST_READ:
            break
    return np.array(list(rows.values()))


def are_among(images: Any, given: Sequence[Any]) -> bool:
    """Whether the first few images each occur in one of the given arrays."""
    sample = np.asarray(images[:_COMPARED], np.float32)
    sample = sample.reshape(len(sample), -1)
    step = max(1, sample.shape[1] // 251)
    pools = [x.reshape(len(x), -1)[:, ::step] for x in given if x[0].size == sample.shape[1]]
    return all(
        any(np.isclose(pool, image, atol=1e-3).all(axis=1).any() for pool in pools)
        for image in sample[:, ::step]
    )


def require_unchanged(images: Any, given: Sequence[Any]) -> None:
    if not are_among(images, given):
        raise SettingError(
            "fit changes the validation images, and the exported model would lack that step; "
            "do it with layers in build, such as Rescaling or Normalization"
        )


def require_unchanged_if_ours(images: Any, given: Sequence[Any]) -> None:
    """For a rehearsal. More images than `fit` was given are ones that it has loaded by itself."""
    if 0 < len(images) <= min(_MOST_READ - 1, sum(map(len, given))):
        require_unchanged(images, given)


def require_held_out(held_out: Any, trained_on: Any) -> None:
    if isinstance(trained_on, np.ndarray) and are_among(held_out, [trained_on]):
        raise SettingError(
            "fit trains on the study's validation images, so their scores would flatter; train on "
            "the x and y that fit is given, and name your images in the config's data"
        )

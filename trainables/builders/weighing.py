"""Puts the config's `class_weight` into a user's call of `model.fit`."""

from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
from numpy.typing import NDArray

from trainables.builders.array_batches import EpochBatches
from trainables.errors import SettingError

REMEDY = 'remove it, or read it with hp.get("class_weight") and apply it yourself'


def has_own_weights(options: Mapping[str, Any]) -> bool:
    return any(options.get(name) is not None for name in ("class_weight", "sample_weight"))


def weighed(
    options: dict[str, Any], batches: EpochBatches | None, by_class: NDArray[np.float32]
) -> dict[str, Any]:
    """The arguments for `model.fit`. Where the batches are ours, they get the weights instead."""
    if has_own_weights(options):
        raise SettingError(f"fit passes weights of its own beside space.class_weight; {REMEDY}")
    if batches is None or batches.labels is None:
        return options | {"class_weight": dict(enumerate(by_class.tolist()))}
    # Unlike Keras's class_weight, this serves several heads too. All have the same classes.
    batches.set_sample_weights(by_class[_classes(keras.tree.flatten(batches.labels)[0])])
    return options


def _classes(labels: NDArray[Any]) -> NDArray[np.intp]:
    """As Keras's `class_weight` reads labels."""
    rows = labels.reshape(len(labels), -1)
    classes = rows.argmax(axis=1) if rows.shape[1] > 1 else rows[:, 0].round()
    return np.asarray(classes, np.intp)

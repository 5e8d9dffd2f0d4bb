"""Images that stay on the GPU, and are augmented there. A step is sent only their plans."""

from functools import cache
from typing import Any

import keras
from keras import ops

from trainables.data.splits import Split
from trainables.training import augment
from trainables.training.batches import Inputs

MOST_BYTES = 2**30  # of all folds together; larger data is sent batch by batch


class Resident(keras.layers.Layer):
    """Turns plans into the pixels that `augment.applied` would give, as floats."""

    def __init__(self, split: Split) -> None:
        super().__init__(dtype="float32")
        images = split.take(slice(None))
        self._image = images.shape[1:]
        self.images = self.add_weight(
            images.shape, "zeros", "uint8", trainable=False, autocast=False
        )
        self.images.assign(images)

    def compute_output_shape(self, plans: tuple[int, ...]) -> tuple[int, ...]:
        return (plans[0], *self._image)

    def call(self, plans: Any) -> Any:
        height, width, channels = self._image

        def column(index: int) -> Any:
            return plans[:, index, None]

        ys, xs = ops.arange(height, dtype="int32"), ops.arange(width, dtype="int32")
        rows = _reflected(ys - column(augment.DOWN), height)
        columns = _reflected(xs - column(augment.RIGHT), width)
        columns = ops.where(column(augment.FLIP) == 1, width - 1 - columns, columns)
        starts = (column(augment.POSITION) * height + rows) * width
        pixels = ops.reshape(self.images, (-1, channels))
        images = ops.take(pixels, starts[:, :, None] + columns[:, None, :], axis=0)

        def within(places: Any, start: int) -> Any:
            past = places - column(start)
            return ops.logical_and(past >= 0, past < column(augment.CUT_SIDE))

        down, across = within(ys, augment.CUT_TOP), within(xs, augment.CUT_LEFT)
        cut = ops.logical_and(down[:, :, None, None], across[:, None, :, None])
        return ops.where(cut, float(augment.GREY), ops.cast(images, "float32"))


def _reflected(places: Any, size: int) -> Any:
    return size - 1 - ops.abs(size - 1 - ops.abs(places))


@cache
def _layer(split: Split) -> Resident:
    return Resident(split)


def plans_of(split: Split, view: augment.View) -> Inputs:
    """What such a model is fed."""
    return view.plans.__getitem__


def inputs(split: Split) -> tuple[keras.KerasTensor, keras.KerasTensor]:
    """A model's input of plans, and their pixels. All of a worker's models share one copy."""
    plans = keras.Input((augment.CUT_SIDE + 1,), dtype="int32")
    return plans, _layer(split)(plans)

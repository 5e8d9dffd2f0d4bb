"""The layers around a model that validation and the export share: scaling, and test-time views."""

from typing import Any

import keras
from keras import layers, ops

from trainables.models.parameters import Values
from trainables.training.batches import Encoding, Scaling


def scaled(pixels: keras.KerasTensor, scaling: Scaling) -> keras.KerasTensor:
    scale, offset = (list(values) if values[1:] else values[0] for values in scaling)
    return layers.Rescaling(scale, offset, name="normalization", dtype="float32")(pixels)


def averaged(model: keras.Model, x: keras.KerasTensor, encoding: Encoding, values: Values) -> Any:
    """The model's outputs, each averaged over the test-time views."""
    views, (height, width) = [x], x.shape[1:3]
    if reach := min(values["test_shift"], height - 1, width - 1):
        padded = ops.pad(x, ((0, 0), (reach, reach), (reach, reach), (0, 0)), mode="reflect")
        for trim in ((0, 2 * reach), (2 * reach, 0)):
            views.append(layers.Cropping2D((trim, trim), dtype="float32")(padded))
    if values["test_flip"]:
        views += [ops.flip(view, axis=2) for view in views]
    if encoding.repeats_grey(x.shape[1:]):
        views = [ops.repeat(view, 3, axis=-1) for view in views]
    elif encoding.image != x.shape[1:]:
        views = [layers.Reshape(encoding.image, dtype="float32")(view) for view in views]
    outputs = [model(view, training=False) for view in views]
    if len(views) == 1:
        return outputs[0]
    return keras.tree.map_structure(_mean, *outputs)


def _mean(*outputs: keras.KerasTensor) -> keras.KerasTensor:
    return layers.Average(dtype="float32")(list(outputs))

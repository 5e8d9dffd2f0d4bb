"""A trained model's layers, and how many of their ReLU units never fire."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import keras
import numpy as np
from numpy.typing import NDArray

from trainables.data.splits import Split
from trainables.training.batches import Encoding

_MOST_IMAGES, _MOST_PIXELS, _BATCH = 512, 1_000_000, 64


def _leaves(model: keras.Model) -> Iterator[keras.Layer]:
    for layer in model.layers:
        if isinstance(layer, keras.Model):
            yield from _leaves(layer)
        elif not isinstance(layer, keras.layers.InputLayer):
            yield layer


def _is_relu(layer: keras.Layer) -> bool:
    return getattr(layer, "activation", None) is keras.activations.relu or (
        isinstance(layer, keras.layers.ReLU) and not layer.negative_slope
    )


def describe(model: keras.Model, encoding: Encoding, images: Split) -> list[dict[str, Any]]:
    """Each layer is watched as it runs, which works for subclassed models too."""
    layers, shapes = list(_leaves(model)), {}
    fired: dict[int, NDArray[np.bool_]] = {}

    def watched(at: int, call: Any, *args: Any, **options: Any) -> Any:
        output = call(*args, **options)
        shapes[at] = list(getattr(output, "shape", ()))[1:]
        if _is_relu(layers[at]):
            peaks = keras.ops.max(output, axis=tuple(range(len(output.shape) - 1)))
            fired[at] = fired.get(at, np.False_) | (keras.ops.convert_to_numpy(peaks) > 0)
        return output

    count = max(_BATCH, min(_MOST_IMAGES, _MOST_PIXELS // math.prod(encoding.image[:2])))
    sample = images.take(slice(None, None, math.ceil(len(images) / count)))
    calls = [layer.call for layer in layers]
    try:
        for at, layer in enumerate(layers):
            layer.call = partial(watched, at, calls[at])
        for start in range(0, len(sample), _BATCH):
            model(encoding.images(sample[start : start + _BATCH]), training=False)
    finally:
        for layer, call in zip(layers, calls, strict=True):
            layer.call = call
    return [
        {
            "name": layer.name,
            "kind": type(layer).__name__,
            "shape": shapes[at],
            "weights": sum(math.prod(weight.shape) for weight in layer.weights),
            "units": len(fired.get(at, ())),
            "dead": int(np.sum(~fired[at])) if at in fired else 0,
        }
        for at, layer in enumerate(layers)
        if at in shapes
    ]

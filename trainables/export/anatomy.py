"""A trained model's layers, and how many of their ReLU units never fire."""

import math
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
from numpy.typing import NDArray

from trainables.builders.watching import calls_watched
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
    """Each layer that runs: its output's shape, its weights, and its live and dead units."""
    layers = list(_leaves(model))
    shapes: dict[int, list[int]] = {}
    fired: dict[int, NDArray[np.bool_]] = {}  # for each ReLU layer, whether each unit ever has

    def watched(layer: keras.Layer, call: Any, *args: Any, **options: Any) -> Any:
        output = call(*args, **options)
        shapes[id(layer)] = list(getattr(output, "shape", ()))[1:]
        if _is_relu(layer):
            peaks = keras.ops.max(output, axis=tuple(range(len(output.shape) - 1)))
            fired_now = keras.ops.convert_to_numpy(peaks) > 0
            fired[id(layer)] = fired.get(id(layer), np.False_) | fired_now
        return output

    count = max(_BATCH, min(_MOST_IMAGES, _MOST_PIXELS // math.prod(encoding.image[:2])))
    sample = images.take(slice(None, None, math.ceil(len(images) / count)))
    with calls_watched(layers, watched):
        for start in range(0, len(sample), _BATCH):
            model(encoding.images(sample[start : start + _BATCH]), training=False)
    return [
        {
            "name": layer.name,
            "kind": type(layer).__name__,
            "shape": shapes[id(layer)],
            "weights": sum(math.prod(weight.shape) for weight in layer.weights),
            "units": len(fired.get(id(layer), ())),
            "dead": int(np.sum(~fired[id(layer)])) if id(layer) in fired else 0,
        }
        for layer in layers
        if id(layer) in shapes
    ]

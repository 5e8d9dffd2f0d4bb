"""The model that users take away: float32, pixels in 0-255 in, class probabilities out."""

import json
import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import keras
import numpy as np
from numpy.typing import NDArray

from trainables.data.images import DataShape
from trainables.data.splits import Split
from trainables.errors import ExportError
from trainables.layers import all_layers
from trainables.training import saved_weights, views, weights
from trainables.training.batches import Encoding, Scaling
from trainables.training.classifier import SCALING_FILE
from trainables.training.engine import fresh_session
from trainables.training.probabilities import OutputKind, output_kind, probabilities
from trainables.training.recipes import Recipe

_PREDICTION_BATCH, _MOST_BATCH_PIXELS = 256, 1_000_000


@dataclass(frozen=True)
class Assembled:
    model: keras.Model  # to export. Only Keras's own layers are added, so it needs no tunefleet
    inner: keras.Model  # the trial's own, without its optimizer
    encoding: Encoding  # of that one's input
    kind: OutputKind  # of that one's output


def assemble(
    recipe: Recipe, shape: DataShape, checkpoint: Path, seed: int, resize: str | None = None
) -> Assembled:
    """`resize` is how the study's images were brought to their size, if they were."""
    fresh_session("float32", seed)
    inner, encoding = recipe.build(shape)
    try:
        weights.set_weights(inner, saved_weights.read(checkpoint))
    except ValueError as error:
        raise ExportError(
            f"the trial's weights do not fit the model that build gives ({error}). If fit adds or "
            "replaces layers, do that in build"
        ) from error
    scaling = checkpoint / SCALING_FILE
    encoding = replace(
        encoding,
        scaling=Scaling(*json.loads(scaling.read_bytes())) if scaling.exists() else Scaling(),
    )
    kind = output_kind(inner, encoding)
    if hasattr(inner, "outputs"):
        inner = keras.Model(inner.inputs[0], inner.outputs[encoding.scored_head], name=inner.name)
        encoding = replace(encoding, heads=None, scored_head=0)
    for part in all_layers(inner):
        if isinstance(part, keras.Model):  # or its optimizer and loss would be saved with it
            part.compiled, part.optimizer = False, None
    pixels, sized = _input(shape.image, resize)
    outputs = views.averaged(inner, views.scaled(sized, encoding.scaling), encoding, recipe.values)
    model = keras.Model(pixels, probabilities(encoding.scored(outputs), kind), name="classifier")
    return Assembled(model, inner, encoding, kind)


def _input(image: tuple[int, int, int], resize: str | None) -> tuple[Any, Any]:
    """The model's input, and its images at the size that it was trained on."""
    if resize is None:
        return (pixels := keras.Input(image, name="pixels")), pixels
    pixels = keras.Input((None, None, image[2]), name="pixels")
    fitting = {"crop_to_aspect_ratio": resize == "crop", "pad_to_aspect_ratio": resize == "pad"}
    # Pillow's filter, which decoding used, averages over all the pixels that it replaces.
    return pixels, keras.layers.Resizing(*image[:2], antialias=True, **fitting)(pixels)


def batch_size(image: tuple[int, ...]) -> int:
    return min(_PREDICTION_BATCH, 1 + _MOST_BATCH_PIXELS // math.prod(image[:2]))


def predict(model: keras.Model, split: Split) -> NDArray[np.float32]:
    size = batch_size(split.take(slice(1)).shape[1:])
    starts = range(0, len(split), size)
    batches = (split.take(slice(start, start + size)).astype(np.float32) for start in starts)
    return np.concatenate([model.predict_on_batch(batch) for batch in batches])

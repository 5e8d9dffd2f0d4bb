"""The model that users take away: float32, pixels in 0-255 in, class probabilities out."""

import json
from dataclasses import replace
from pathlib import Path

import keras
import numpy as np
from keras import layers
from numpy.typing import NDArray

from trainables import views, weights
from trainables.batches import Encoding, Scaling
from trainables.classifier import SCALING_FILE, WEIGHTS_FILE
from trainables.data.images import DataShape, Pixels
from trainables.engine import fresh_session
from trainables.parameters import Values
from trainables.recipes import Recipe

_PREDICTION_BATCH = 256


def restore(
    recipe: Recipe, shape: DataShape, checkpoint: Path, seed: int
) -> tuple[keras.Model, Encoding]:
    """The trial's own model in float32, without its optimizer, and the form of its input."""
    fresh_session("float32", seed)
    model, encoding = recipe.build(shape)
    weights.load(model.weights, checkpoint / WEIGHTS_FILE)
    if hasattr(model, "outputs"):
        model = keras.Model(model.inputs[0], model.outputs[0], name=model.name)
    if recipe.values["normalization"] != "unit":
        scaling = Scaling(*json.loads((checkpoint / SCALING_FILE).read_bytes()))
        encoding = replace(encoding, scaling=scaling)
    return model, encoding


def assemble(
    model: keras.Model, encoding: Encoding, values: Values, shape: DataShape
) -> keras.Model:
    """Only Keras's own layers are added, so the result loads without tunefleet."""
    pixels = keras.Input(shape.image, name="pixels")
    trial_input = np.random.default_rng(0).random((8, *encoding.image), np.float32)
    sample = keras.ops.convert_to_numpy(model(trial_input))
    x = views.averaged(model, views.scaled(pixels, encoding.scaling), encoding, values)
    return keras.Model(pixels, _probabilities(x, sample, encoding.logit), name="classifier")


def _probabilities(
    x: keras.KerasTensor, sample: NDArray[np.float32], logit: bool
) -> keras.KerasTensor:
    if sample.shape[1] == 1:  # one unit for two classes: p becomes (1 - p, p)
        x = layers.Activation("sigmoid", name="to_probability")(x) if logit else x
        both = layers.Dense(2, trainable=False, name="probabilities")
        x = both(x)
        both.set_weights([np.array([[-1.0, 1.0]]), np.array([1.0, 0.0])])
        return x
    # The outputs are judged, not the loss: many scripts pair a softmax with from_logits=True.
    if sample.min() >= 0 and np.allclose(sample.sum(axis=1), 1, atol=1e-3):
        return x
    return layers.Softmax(name="probabilities")(x)


def predict(model: keras.Model, images: Pixels) -> NDArray[np.float32]:
    starts = range(0, len(images), _PREDICTION_BATCH)
    batches = (images[start : start + _PREDICTION_BATCH].astype(np.float32) for start in starts)
    return np.concatenate([model.predict_on_batch(batch) for batch in batches])

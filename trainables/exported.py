"""The model that users take away: float32, pixels in 0-255 in, class probabilities out."""

from pathlib import Path

import keras
import numpy as np
from keras import layers
from numpy.typing import NDArray

from trainables import weights
from trainables.classifier import WEIGHTS_FILE, fresh_session
from trainables.data.images import DataShape, Pixels
from trainables.recipes import Recipe

_PREDICTION_BATCH = 256


def assemble(recipe: Recipe, shape: DataShape, checkpoint: Path, seed: int) -> keras.Model:
    """Only Keras's own layers are added, so the result loads without tunefleet."""
    fresh_session("float32", seed)
    model, encoding = recipe.build(shape)
    weights.load(model.weights, checkpoint / WEIGHTS_FILE)
    pixels = keras.Input(shape.image, name="pixels")
    x = layers.Rescaling(1 / 255, name="to_unit_range")(pixels)
    views = [x, keras.ops.flip(x, axis=2)] if recipe.values["test_flip"] else [x]
    if encoding.image != shape.image:
        views = [layers.Reshape(encoding.image)(view) for view in views]
    if hasattr(model, "outputs"):  # the same layers, without the optimizer
        model = keras.Model(model.inputs[0], model.outputs[0], name=model.name)
    trial_input = np.random.default_rng(0).random((8, *encoding.image), np.float32)
    sample = keras.ops.convert_to_numpy(model(trial_input))
    outputs = [model(view) for view in views]
    x = layers.Average(name="both_ways")(outputs) if outputs[1:] else outputs[0]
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

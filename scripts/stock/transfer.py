"""Transfer learning with keras-tuner: a ResNet-18 and a searched head, on folders of photos.

tunefleet runs the same `build`, so the environment carries what a user would write into it.
"""

import json
import os
import sys
import tempfile
import time
from typing import Any

import keras
import keras_hub
import keras_tuner
import numpy as np
from keras import layers

SIDE = 160
_MEAN, _DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


def build(hp: keras_tuner.HyperParameters) -> keras.Model:
    base = keras_hub.models.Backbone.from_preset(os.environ["BACKBONE"])
    training = tuple(os.environ["TRAINING_LAYERS"].split())
    for layer in base.layers:
        layer.trainable = layer.name.startswith(training) and "_bn" not in layer.name
    inputs = keras.Input((SIDE, SIDE, 3))
    x = layers.Rescaling((1 / 255 / _DEVIATION).tolist(), (-_MEAN / _DEVIATION).tolist())(inputs)
    x = layers.GlobalAveragePooling2D()(base(x))
    x = layers.Dense(hp.Int("units", 64, 256, step=64), activation="relu")(x)
    x = layers.Dropout(hp.Float("dropout", 0, 0.5, step=0.1))(x)
    model = keras.Model(inputs, layers.Dense(int(os.environ["CLASSES"]), activation="softmax")(x))
    optimizer = keras.optimizers.Adam(hp.Float("learning_rate", 1e-4, 3e-3, sampling="log"))
    model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model


def main(arrays: str, trials: list[dict[str, Any]], epochs: int) -> None:
    def build_in_turn(hp: keras_tuner.HyperParameters) -> keras.Model:
        given = keras_tuner.HyperParameters()
        given.values = dict(trials[hp.Choice("trial", list(range(len(trials))))])
        return build(given)

    keras.utils.set_random_seed(0)
    with tempfile.TemporaryDirectory() as directory, np.load(arrays) as data:
        tuner = keras_tuner.GridSearch(build_in_turn, "val_accuracy", directory=directory)
        held_out = data["x_val"], data["y_val"]
        began = time.monotonic()
        tuner.search(data["x"], data["y"], epochs=epochs, validation_data=held_out, verbose=2)
        print(f"Searched for {time.monotonic() - began:.1f} s")
        scores = [trial.score for trial in tuner.oracle.trials.values()]
    print(f"Mean validation accuracy: {np.mean(scores):.4f}")


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))

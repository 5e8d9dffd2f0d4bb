"""Builders for the tests that need a GPU."""

import os
from pathlib import Path

import keras
from keras import layers, ops


def _compiled(hp, *middle):
    model = keras.Sequential(
        [
            keras.Input((8, 8, 1)),
            layers.Conv2D(16, 3, activation="relu"),
            *middle,
            layers.Flatten(),
            layers.Dropout(0.1),
            layers.Dense(10, activation="softmax"),
        ]
    )
    optimizer = keras.optimizers.Adam(hp.Float("learning_rate", 5e-3, 1e-2))
    model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model


def cnn(hp):
    """Writes down where each worker's tensors are."""
    if os.environ["CUDA_VISIBLE_DEVICES"]:
        Path(os.environ["TOY_FOLDER"], f"device-{os.getpid()}").write_text(str(ops.ones(1).device))
    return _compiled(hp)

"""Builders of several kinds of network, as Keras's examples write them, and a search of each."""

import json
import sys
import tempfile
from typing import Any

import keras
import keras_tuner
from keras import layers

from scripts.stock import workloads

RATES = [5e-4, 1e-3]


def _compiled(hp: keras_tuner.HyperParameters, inputs: Any, features: Any) -> keras.Model:
    model = keras.Model(inputs, layers.Dense(10, activation="softmax")(features))
    optimizer = keras.optimizers.Adam(hp.Choice("learning_rate", RATES))
    model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model


def residual(hp: keras_tuner.HyperParameters) -> keras.Model:
    inputs = keras.Input((32, 32, 3))
    x = layers.Conv2D(16, 3, padding="same", activation="relu")(inputs)
    for filters, stride in ((16, 1), (32, 2), (64, 2)):
        skip = x if stride == 1 else layers.Conv2D(filters, 1, stride)(x)
        x = layers.ReLU()(layers.BatchNormalization()(layers.Conv2D(filters, 3, stride, "same")(x)))
        x = layers.BatchNormalization()(layers.Conv2D(filters, 3, padding="same")(x))
        x = layers.ReLU()(layers.Add()([x, skip]))
    return _compiled(hp, inputs, layers.GlobalAveragePooling2D()(x))


def separable(hp: keras_tuner.HyperParameters) -> keras.Model:
    inputs = keras.Input((32, 32, 3))
    x = layers.Conv2D(32, 3, padding="same", activation="relu")(inputs)
    for filters in (32, 64, 128):
        x = layers.BatchNormalization()(layers.SeparableConv2D(filters, 3, padding="same")(x))
        x = layers.MaxPooling2D(3, 2, "same")(layers.Activation("relu")(x))
    return _compiled(hp, inputs, layers.Dropout(0.2)(layers.GlobalAveragePooling2D()(x)))


def augmented(hp: keras_tuner.HyperParameters) -> keras.Model:
    inputs = keras.Input((32, 32, 3))
    x = layers.RandomFlip("horizontal")(inputs)
    x = layers.RandomZoom(0.1)(layers.RandomRotation(0.05)(x))
    for filters in (32, 64):
        x = layers.MaxPooling2D()(layers.Conv2D(filters, 3, padding="same", activation="relu")(x))
    return _compiled(hp, inputs, layers.Dense(128, activation="relu")(layers.Flatten()(x)))


def transformer(hp: keras_tuner.HyperParameters) -> keras.Model:
    inputs = keras.Input((32, 32, 3))
    x = layers.Reshape((64, 64))(layers.Conv2D(64, 4, 4)(inputs))
    for _ in range(2):
        normed = layers.LayerNormalization(epsilon=1e-6)(x)
        x = x + layers.MultiHeadAttention(4, 16, dropout=0.1)(normed, normed)
        hidden = layers.Dense(128, activation="gelu")(layers.LayerNormalization(epsilon=1e-6)(x))
        x = x + layers.Dropout(0.1)(layers.Dense(64)(hidden))
    return _compiled(hp, inputs, layers.GlobalAveragePooling1D()(x))


def fine_tuning(hp: keras_tuner.HyperParameters) -> keras.Model:
    """All of a MobileNetV2 trains. Its weights start at random, which takes the same time."""
    base = keras.applications.MobileNetV2((32, 32, 3), 0.35, False, None, pooling="avg")
    inputs = keras.Input((32, 32, 3))
    return _compiled(hp, inputs, base(inputs))


def main(kind: str, folder: str, epochs: int) -> None:
    keras.utils.set_random_seed(0)
    x, y = workloads.read(folder, "train")
    with tempfile.TemporaryDirectory() as directory:
        tuner = keras_tuner.GridSearch(globals()[kind], "val_accuracy", directory=directory)
        tuner.search(x, y, epochs=epochs, validation_split=0.1, verbose=2)
        scores = [trial.score for trial in tuner.oracle.trials.values()]
        workloads.finish(tuner.get_best_models()[0], folder, scores)


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))

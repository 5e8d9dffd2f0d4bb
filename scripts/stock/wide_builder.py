"""A keras-tuner builder with a wide space. Stock searches and tunefleet all tune this one."""

import keras
import keras_tuner
from keras import layers


def build_model(hp: keras_tuner.HyperParameters) -> keras.Model:
    filters, batch_norm = hp.Choice("filters", [16, 32, 48]), hp.Boolean("batch_norm")
    model = keras.Sequential([keras.Input((32, 32, 3))])
    for block in range(hp.Int("blocks", 1, 3)):
        model.add(layers.Conv2D(filters * (block + 1), 3, padding="same"))
        if batch_norm:
            model.add(layers.BatchNormalization(momentum=0.9))
        model.add(layers.ReLU())
        model.add(layers.MaxPooling2D())
    model.add(layers.Flatten())
    model.add(layers.Dropout(hp.Float("dropout", 0.0, 0.6)))
    model.add(layers.Dense(hp.Choice("units", [32, 64, 128, 256]), activation="relu"))
    model.add(layers.Dense(10, activation="softmax"))
    rate = hp.Float("learning_rate", 1e-5, 3e-2, sampling="log")
    name = hp.Choice("optimizer", ["adam", "rmsprop", "sgd"])
    optimizer = keras.optimizers.get({"class_name": name, "config": {"learning_rate": rate}})
    model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model

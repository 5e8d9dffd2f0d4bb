"""keras-tuner builders as people write them, for 8x8 digits."""

import keras
import keras_tuner
from keras import layers

SPARSE = "sparse_categorical_crossentropy"


def mlp(hp):
    model = keras.Sequential([layers.Flatten()])
    for i in range(hp.Int("n_hidden", min_value=0, max_value=3, default=1)):
        model.add(layers.Dense(hp.Int(f"units_{i}", 16, 256), activation="relu"))
    model.add(layers.Dense(10, activation="softmax"))
    rate = hp.Float("learning_rate", 1e-4, 1e-2, sampling="log")
    kind = {"sgd": keras.optimizers.SGD, "adam": keras.optimizers.Adam}
    optimizer = kind[hp.Choice("optimizer", ["sgd", "adam"])](rate)
    model.compile(optimizer, SPARSE, metrics=["accuracy"])
    return model


def _small(*hidden, shape=(8, 8, 1), classes=10, activation="softmax", loss=SPARSE):
    head = layers.Dense(classes, activation=activation)
    model = keras.Sequential([keras.Input(shape), layers.Flatten(), *hidden, head])
    model.compile(keras.optimizers.Adam(0.02), loss, metrics=["accuracy"])
    return model


def branching(hp):
    hidden = []
    kind = hp.Choice("kind", ["plain", "deep"])
    with hp.conditional_scope("kind", ["deep"]):
        units = hp.Int("units", 8, 24, step=8)
    if kind == "deep":
        hidden.append(layers.Dense(units, use_bias=hp.Fixed("bias", True)))
    if hp.Boolean("drop"):
        hidden.append(layers.Dropout(hp.Choice("rate", [0, 0.1])))
    return _small(*hidden)


def two_mistakes(hp):
    hp.Choice("learning_rate", [1e-3, 1e-4])
    momentum = hp.Float("momentum", 0.0, 0.9)
    model = _small(layers.Dense(hp.Int("filters", 64, 216, step=32)))
    if hp.Choice("optimizer", ["adam", "sgd"]) == "sgd":
        model.compile(keras.optimizers.SGD(momentum=momentum), SPARSE, metrics=["accuracy"])
    return model


def grey_logits(hp):
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    return _small(shape=(8, 8), activation=None, loss=loss)


def flat_one_hot(hp):
    return _small(shape=(64,), loss="categorical_crossentropy")


def picky(hp):
    if hp.Choice("units", [4, 8, 16]) == 4:
        raise ValueError("too few units")
    return _small(layers.Dense(hp.get("units")))


def wrong_classes(hp):
    return _small(classes=3)


def wrong_input(hp):
    return _small(shape=(32, 32, 3))


def uncompiled(hp):
    return keras.Sequential([layers.Flatten(), layers.Dense(10)])


def only_float32(hp):
    return _small(layers.Lambda(lambda x: keras.ops.stack([x, x * 2], 1)[:, 0] + _require_32(x)))


def _require_32(x):
    if keras.backend.standardize_dtype(x.dtype) != "float32":
        raise TypeError("float32 only")
    return 0.0


class Net(keras.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.flatten, self.head = layers.Flatten(), layers.Dense(10, activation="softmax")

    def call(self, x):
        return self.head(self.flatten(x))


def subclassed(hp):
    model = Net()
    model.compile(keras.optimizers.Adam(0.02), SPARSE, metrics=["accuracy"])
    return model


class Overriding(keras_tuner.HyperModel):
    def build(self, hp):
        return _small(layers.Dropout(0.2))

    def fit(self, hp, model, x, y, **kwargs):
        size = hp.Choice("size", [50, 200])
        return model.fit(x[:, :, :, :], y, batch_size=size, shuffle=hp.Boolean("shuffle"), **kwargs)


class Preprocessing(Overriding):
    def fit(self, hp, model, x, y, validation_data, **kwargs):
        held_out = (1 - validation_data[0], validation_data[1])
        return model.fit(1 - x, y, validation_data=held_out, **kwargs)


class OwnTuner(keras_tuner.RandomSearch):
    def run_trial(self, trial, *args, **kwargs):
        return super().run_trial(trial, *args, batch_size=8, **kwargs)


def scheduled(hp):
    model, rate = _small(), keras.optimizers.schedules.CosineDecay(0.01, 100)
    model.compile(keras.optimizers.Adam(rate if hp.Boolean("decay") else 0.01), SPARSE)
    return model


def large_input(hp):
    return _small(shape=(16, 16, 3))

"""Frozen layers run once, and a model then trains as it would have."""

import os
import shutil
from dataclasses import replace

import keras
import numpy as np
import pytest
from keras import layers, ops

from cluster.config.schema import Data
from cluster.worker.data import load_data
from trainables.builders.hyperparameters import AskingHyperParameters
from trainables.builders.recipe import BuilderRecipe
from trainables.data import frozen_cache
from trainables.fast_path import prefix
from trainables.hardware import Hardware
from trainables.training.classifier import Classifier

ON_TENSORFLOW = keras.backend.backend() == "tensorflow"


@pytest.fixture(scope="module")
def digits():
    return load_data(Data(dataset="digits", limit=200, validation=0.25), 0).folds[0]


@pytest.fixture(autouse=True)
def _empty_cache():
    shutil.rmtree(frozen_cache.folder())


def frozen(*inside):
    x = inputs = keras.Input((8, 8, 1))
    x = layers.BatchNormalization()(layers.Conv2D(24, 3, padding="same")(x))
    for layer in inside:
        x = layer(x)
    x = layers.Add()([x, layers.Conv2D(24, 3, padding="same", activation="relu")(x)])
    base = keras.Model(inputs, layers.MaxPooling2D(4)(x))
    base.trainable = False
    return base


def functional(before=(), inside=(), **mode):
    x = inputs = keras.Input((8, 8, 1))
    for layer in before:
        x = layer(x)
    x = layers.Flatten()(frozen(*inside)(x, **mode))
    return keras.Model(inputs, layers.Dense(10, activation="softmax")(layers.Dropout(0.3)(x)))


def sequential():
    head = [layers.GlobalAveragePooling2D(), layers.Dropout(0.3), layers.Dense(10, "softmax")]
    return keras.Sequential([keras.Input((8, 8, 1)), frozen(), *head])


def two_branches():
    inputs = keras.Input((8, 8, 1))
    both = [layers.Flatten()(frozen()(inputs * 2 - 1)), layers.Dense(4)(layers.Flatten()(inputs))]
    return keras.Model(inputs, layers.Dense(10, "softmax")(layers.Concatenate()(both)))


def last_layer_trains():
    base = frozen()
    base.trainable = True
    for layer in base.layers[:-1]:
        layer.trainable = False
    x = layers.Conv2D(4, 1)(base.output)
    return keras.Model(base.input, layers.Dense(10, "softmax")(layers.Flatten()(x)))


class Scaled(layers.Layer):
    def __init__(self, factor):
        super().__init__()
        self.factor = factor

    def call(self, x):
        return x * self.factor


class AtInference(layers.Layer):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def call(self, x):
        return self.inner(x, training=False)


class Noisier(layers.Layer):
    def call(self, x, training=False):
        return x * 2 if training else x


class SeldomDropped(layers.Layer):
    def __init__(self):
        super().__init__()
        self.seed = keras.random.SeedGenerator(1)

    def call(self, x):
        return x * ops.cast(keras.random.uniform((), seed=self.seed) > 1e-4, x.dtype)


def by_its_batch(x):
    return x - ops.mean(x, axis=0)


def trial(build, data, fast_path=True, precision="float32", **loop):
    def builder(hp):
        model = build()
        model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
        return model

    recipe = BuilderRecipe(builder, AskingHyperParameters(None, {}), loop, "val_accuracy")
    return Classifier(recipe, data, Hardware(1, 0, precision, fast_path=fast_path), 0, 3)


def losses(classifier, epochs=3):
    curve = [classifier.train_epoch(epoch + 1) for epoch in range(epochs)]
    outputs = classifier.engine.validation_outputs()[:8].ravel().tolist()
    return [epoch[name] for epoch in curve for name in ("loss", "val_loss")] + outputs


def long(*values):
    return pytest.param(*values, marks=pytest.mark.long)


@pytest.mark.parametrize(
    ("build", "loop"),
    [
        (lambda: functional(inside=[layers.Dropout(0.5)], training=False), {"flip": True}),
        (lambda: functional(before=[layers.RandomFlip("horizontal")]), {}),
        long(lambda: functional(before=[AtInference(layers.Conv2D(1, 1, trainable=False))]), {}),
        long(sequential, {"test_flip": True, "test_shift": 1}),
        long(two_branches, {"class_weight": "balanced"}),
        long(last_layer_trains, {"views": 2, "shift": 1, "rotation": 10, "flip": True}),
    ],
)
def test_curves_agree_with_and_without_the_shared_prefix(digits, build, loop):
    shared = trial(build, digits, **loop)
    assert shared.engine.features, shared.engine.not_shared
    expected = losses(trial(build, digits, fast_path=False, **loop))
    assert losses(shared) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("build", "loop", "why"),
    [
        (lambda: functional(before=[layers.RandomRotation(0.1)]), {}, "random_rotation"),
        (lambda: functional(before=[layers.RandomFlip()]), {}, "random_flip"),
        (lambda: functional(inside=[layers.Dropout(0.01)]), {}, "dropout"),
        (lambda: functional(inside=[Noisier()]), {}, "noisier"),
        (lambda: functional(inside=[SeldomDropped()], training=False), {}, "seldom_dropped"),
        (lambda: functional(before=[layers.Lambda(by_its_batch)]), {}, "lambda"),
        (lambda: functional(before=[lambda x: ops.cumsum(x, axis=0)]), {}, "rest of its batch"),
        (lambda: functional(before=[layers.BatchNormalization()]), {}, "which trains"),
        (lambda: functional(inside=[layers.ActivityRegularization(l2=1)]), {}, "activity"),
        (functional, {"shift": 1}, "shift makes"),
        (functional, {"rotation": 5}, "rotation makes"),
    ],
)
def test_nothing_that_varies_is_cached(digits, build, loop, why):
    engine = trial(build, digits, **loop).engine
    assert engine.features is None
    assert why in engine.not_shared


def digest(build):
    keras.utils.set_random_seed(0)
    return prefix.prefix_of(build(), np.random.rand(2, 8, 8, 1).astype("float32")).digest


@pytest.mark.skipif(not ON_TENSORFLOW, reason="only TensorFlow's traces are read")
def test_features_are_shared_only_by_prefixes_that_compute_the_same():
    def with_other_weights():
        model = functional(before=[Scaled(2)])
        model.non_trainable_weights[0].assign(model.non_trainable_weights[0] + 1e-3)
        return model

    same = [digest(lambda: functional(before=[Scaled(2)])) for _ in range(2)]
    others = [
        digest(lambda: functional(before=[Scaled(3)])),
        digest(lambda: functional(before=[layers.Rescaling(2)])),
        digest(lambda: functional(before=[layers.Rescaling(3)])),
        digest(lambda: functional(before=[lambda x: x * np.float32(4)])),
        digest(lambda: functional(before=[lambda x: x * np.float32(5)])),
        digest(with_other_weights),
    ]
    assert same[0] == same[1]
    assert len({same[0], *others}) == 7


def test_a_later_trial_computes_only_the_chunks_that_are_missing(digits, monkeypatch):
    expected = losses(trial(sequential, digits), 1)
    (file,) = frozen_cache.folder().glob("*.features")
    os.truncate(file, file.stat().st_size - 1)  # as if its worker had died in the last chunk
    computed = []
    later = trial(sequential, digits)
    compiled = later.engine.features._functions[0]
    predict = compiled.predict_on_batch
    monkeypatch.setattr(compiled, "predict_on_batch", lambda x: computed.append(x) or predict(x))
    assert losses(later, 1) == expected
    assert len(computed) == 1


def test_the_cache_keeps_within_its_limit(digits, monkeypatch):
    monkeypatch.setenv(frozen_cache.LIMIT_VARIABLE, "30e-6")  # one table takes 19 kB
    for name in ("a", "b"):
        trial(sequential, replace(digits, fingerprint=name)).batches(1)
    assert len(list(frozen_cache.folder().iterdir())) == 1
    assert frozen_cache.LIMIT_VARIABLE in trial(sequential, digits, flip=True).engine.not_shared


@pytest.mark.long
def test_sixteen_bit_features_train_as_the_whole_model_does(digits):
    shared = trial(sequential, digits, precision="mixed_bfloat16")
    plain = trial(sequential, digits, fast_path=False, precision="mixed_bfloat16")
    assert shared.engine.features
    assert losses(shared) == pytest.approx(losses(plain), rel=0.02)

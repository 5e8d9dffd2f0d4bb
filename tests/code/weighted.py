"""Builders that meet the config's `class_weight`. They are small, so that they trace quickly."""

import keras
import keras_tuner
import numpy as np
from keras import layers, ops

SPARSE = "sparse_categorical_crossentropy"


def network(loss=SPARSE, units=3, activation="softmax", kind=keras.Model):
    inputs = keras.Input((4,))
    model = kind(inputs, layers.Dense(units, activation)(inputs))
    model.compile(keras.optimizers.SGD(0.5), loss)
    return model


def one_unit(hp):
    return network("binary_crossentropy", 1, "sigmoid")


def two_heads(hp):
    inputs = keras.Input((4,))
    model = keras.Model(inputs, [layers.Dense(3, "softmax")(inputs) for _ in range(2)])
    model.compile(keras.optimizers.SGD(0.5), ["categorical_crossentropy", SPARSE])
    return model


def mean_loss(labels, outputs):
    return ops.mean(keras.losses.sparse_categorical_crossentropy(labels, outputs))


def one_loss_for_a_batch(hp):
    return network(mean_loss)


class Unweighted(keras.Model):
    def compute_loss(self, x=None, y=None, y_pred=None, sample_weight=None, training=True):
        return super().compute_loss(x, y, y_pred, None, training)


def drops_the_weights(hp):
    return network(kind=Unweighted)


class PassesOn(keras_tuner.HyperModel):
    def build(self, hp):
        return network()

    def fit(self, hp, model, x, y, **kwargs):
        return model.fit(x, y, shuffle=False, **kwargs)


class UsesTfData(PassesOn):
    def fit(self, hp, model, x, y, class_weight=None, **kwargs):
        import tensorflow as tf

        batches = tf.data.Dataset.from_tensor_slices((x, y)).batch(32)
        return model.fit(batches, class_weight=class_weight, shuffle=False, **kwargs)


class ReadsIt(PassesOn):
    def fit(self, hp, model, x, y, **kwargs):
        return super().fit(hp, model, x, y, class_weight={2: hp.get("class_weight")}, **kwargs)


class SometimesWeighs(PassesOn):
    def fit(self, hp, model, x, y, **kwargs):
        own = np.ones(len(y)) if hp.Boolean("weighs") else None
        return super().fit(hp, model, x, y, sample_weight=own, **kwargs)


class OwnLoop(PassesOn):
    def fit(self, hp, model, x, y, **kwargs):
        model.train_on_batch(x, y)


class ReturnsItsOwnAuc(PassesOn):
    def fit(self, hp, model, x, y, **kwargs):
        super().fit(hp, model, x, y, **kwargs)
        return {"val_auc": 0.125}

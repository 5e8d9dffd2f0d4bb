"""Builders and HyperModels of many kinds, as Keras users write them, for 8x8 digits.

Each `fit` passes shuffle=False or takes one batch, so plain Keras sees the same batches.
"""

import itertools

import keras
import keras_tuner
import numpy as np
from keras import callbacks as hooks
from keras import layers, ops

SPARSE = "sparse_categorical_crossentropy"


def network(*before, units=10, activation="softmax"):
    hidden = [layers.Flatten(), layers.Dense(24, "relu", name="hidden"), layers.Dropout(0.1)]
    return keras.Sequential([*before, *hidden, layers.Dense(units, activation)])


def compiled(model, loss=SPARSE, metrics=("accuracy",), optimizer=None, **options):
    model.compile(optimizer or keras.optimizers.Adam(0.01), loss, metrics=list(metrics), **options)
    return model


def convolutions(hp):
    body = [layers.Conv2D(8, 3), layers.Conv2D(8, 2, activation="relu"), layers.MaxPooling2D()]
    model = network(keras.Input((8, 8, 1)), *body, layers.BatchNormalization(momentum=0.8))
    # Rounding can turn a near tie in the pooling, and Adam would blow that up within an epoch.
    return compiled(model, optimizer=keras.optimizers.SGD(0.01))


def rescales(hp):
    return compiled(network(layers.Rescaling(1 / 255)), metrics=["acc"])


def preprocesses(hp):
    image = keras.Input((8, 8, 1))
    x = keras.applications.mobilenet_v2.preprocess_input(layers.RandomBrightness(0.1)(image))
    return compiled(keras.Model(image, network()(x)))


def scales_in_a_lambda(hp):
    return compiled(network(keras.Input((8, 8, 1)), layers.Lambda(lambda x: x / 255)))


def subtracts_the_mean_of_colour(hp):
    image = keras.Input((8, 8, 3))
    x = keras.applications.resnet50.preprocess_input(image)
    return compiled(keras.Model(image, network()(x)), optimizer=keras.optimizers.Adam(1e-3))


TRUNK = keras.Sequential([keras.Input((8, 8, 1)), layers.Conv2D(4, 3, activation="relu")])


def shares_a_trunk(hp):
    return compiled(network(TRUNK))


def averages_weights(hp):
    optimizer = keras.optimizers.Adam(0.01, use_ema=True, ema_momentum=0.9)
    return compiled(network(), optimizer=optimizer)


def own_schedule(hp):
    schedule = keras.optimizers.schedules.CosineDecay(0.2, 60)
    optimizer = keras.optimizers.SGD(schedule, momentum=0.9)
    return compiled(network(), optimizer=optimizer, jit_compile=True)


def metric_for_each_class(hp):
    return compiled(network(), "categorical_crossentropy", ["accuracy", keras.metrics.F1Score()])


def sigmoid_for_each_class(hp):
    return compiled(network(activation="sigmoid"), "binary_crossentropy", ["categorical_accuracy"])


def two_heads(hp):
    x = layers.Dense(24, "relu")(layers.Flatten()(image := keras.Input((8, 8, 1))))
    heads = [layers.Dense(10, name="side")(x), layers.Dense(10, "softmax", name="main")(x)]
    losses = {"side": keras.losses.CategoricalCrossentropy(from_logits=True), "main": SPARSE}
    return compiled(keras.Model(image, heads), losses, ["accuracy", "accuracy"])


def f1(truth, score):
    called = ops.round(score)
    return 2 * ops.sum(truth * called) / (ops.sum(truth) + ops.sum(called) + 1e-7)


def own_f1(hp):
    return compiled(network(units=1, activation="sigmoid"), "binary_crossentropy", [f1, "accuracy"])


def sigmoid_called_logits(hp):
    loss = keras.losses.BinaryCrossentropy(from_logits=True)
    return compiled(network(units=1, activation="sigmoid"), loss)


def one_logit(hp):
    accuracy = keras.metrics.BinaryAccuracy("accuracy", threshold=0)
    loss = keras.losses.BinaryCrossentropy(from_logits=True)
    return compiled(network(units=1, activation=None), loss, [accuracy])


class Net(keras.Model):
    def __init__(self, width=24, **kwargs):
        super().__init__(**kwargs)
        self.hidden, self.head = layers.Dense(width, "relu"), layers.Dense(10)

    def get_config(self):
        return super().get_config() | {"width": self.hidden.units}

    def call(self, x):
        return self.head(self.hidden(ops.reshape(x, (-1, 64)) / 127.5 - 1))


def subclassed(hp):
    return compiled(Net(width=32), keras.losses.SparseCategoricalCrossentropy(from_logits=True))


class Noise(layers.Layer):
    """No checkpoint holds the state of TensorFlow's own generator."""

    def call(self, x, training=False):
        import tensorflow as tf

        return x + tf.random.normal(tf.shape(x), stddev=0.3, seed=1) if training else x


def draws_from_tensorflow(hp):
    return compiled(network(Noise()))


def noisy_loss(labels, probabilities):
    noise = keras.random.normal(ops.shape(probabilities), stddev=0.01)  # from the global seed
    return ops.sparse_categorical_crossentropy(labels, ops.abs(probabilities + noise))


def draws_in_its_loss(hp):
    return compiled(network(), noisy_loss, ["sparse_categorical_accuracy"])


def picked_loss(labels, probabilities):
    """It raises no error for one-hot labels, but gives nonsense."""
    picked = ops.take_along_axis(probabilities, ops.cast(labels, "int32"), axis=1)
    return -ops.mean(ops.log(picked + 1e-7), axis=1)


def own_sparse_loss(hp):
    return compiled(network(), picked_loss, ["sparse_categorical_accuracy"])


class Plain(keras_tuner.HyperModel):
    def build(self, hp):
        return compiled(network())


class StopsAndLowersTheRate(Plain):
    def fit(self, hp, model, *args, callbacks, **kwargs):
        own = [
            hooks.ReduceLROnPlateau(patience=1, min_delta=0.4, factor=0.5),
            hooks.EarlyStopping("val_accuracy", 0.3, patience=3, restore_best_weights=True),
        ]
        return model.fit(*args, shuffle=False, callbacks=callbacks + own, **kwargs)


class Cycling(hooks.Callback):
    def __init__(self):
        super().__init__()
        self.steps, self.random, self.losses = 0, np.random.default_rng(0), []

    def on_train_batch_end(self, batch, logs=None):
        self.steps += 1
        self.losses.append(logs["loss"])
        self.model.optimizer.learning_rate = 0.02 * self.random.random() / (1 + self.steps % 7)


class CountsBatches(Plain):
    def fit(self, hp, model, *args, callbacks, **kwargs):
        return model.fit(*args, shuffle=False, callbacks=[Cycling(), *callbacks], **kwargs)


CALLS = []


class KeepsStateInAClosure(Plain):
    def fit(self, hp, model, *args, callbacks, **kwargs):
        factor = 1.0

        def rate(epoch, _):
            nonlocal factor
            CALLS.append(epoch)
            factor *= 0.6 + 0.1 * np.random.random()
            return 0.03 * factor / len(CALLS)

        own = hooks.LearningRateScheduler(rate)
        return model.fit(*args, shuffle=False, callbacks=[own, *callbacks], **kwargs)


class HoldsAnIterator(Plain):
    def fit(self, hp, model, *args, callbacks, **kwargs):
        rates = itertools.cycle([0.02, 0.001, 0.005])
        own = hooks.LearningRateScheduler(lambda epoch, _: next(rates))
        return model.fit(*args, shuffle=False, callbacks=[own, *callbacks], **kwargs)


class ValidatesTheAverage(keras_tuner.HyperModel):
    def build(self, hp):
        return averages_weights(hp)

    def fit(self, hp, model, *args, callbacks, **kwargs):
        own = hooks.SwapEMAWeights()
        return model.fit(*args, shuffle=False, callbacks=[own, *callbacks], **kwargs)


class SplitsForItself(Plain):
    def fit(self, hp, model, x, y, validation_data=None, **kwargs):
        return model.fit(x, y, shuffle=False, validation_split=0.2, **kwargs)


class WeighsAndHoldsOut(Plain):
    def fit(self, hp, model, x, y, validation_data=None, **kwargs):
        weights = {label: 1 + label % 3 for label in range(10)}
        held_out = (x[-100:], y[-100:])
        kwargs |= {"class_weight": weights, "validation_data": held_out, "validation_freq": 2}
        return model.fit(x[:-100], y[:-100], 20, shuffle=False, **kwargs)


class SetsItsOwnEpochs(Plain):
    def fit(self, hp, model, *args, **kwargs):
        return model.fit(*args, epochs=hp.Fixed("epochs", 3), verbose=2, shuffle=False, **kwargs)


class TwoPhases(keras_tuner.HyperModel):
    def build(self, hp):
        model = network()
        model.get_layer("hidden").trainable = False
        return compiled(model)

    def fit(self, hp, model, *args, epochs, callbacks, initial_epoch=0, **kwargs):
        stop = hooks.EarlyStopping(min_delta=10, patience=1, restore_best_weights=True)
        kwargs["shuffle"] = False
        first = model.fit(*args, epochs=epochs, callbacks=[stop, *callbacks], **kwargs)
        model.get_layer("hidden").trainable = True
        compiled(model, optimizer=keras.optimizers.RMSprop(hp.Fixed("fine_rate", 0.003)))
        done = first.epoch[-1] + 1
        return model.fit(*args, initial_epoch=done, epochs=epochs, callbacks=callbacks, **kwargs)


class WeighsItsMistakes(Plain):
    def fit(self, hp, model, x, y, epochs, initial_epoch=0, **kwargs):
        model.fit(x, y, epochs=2, shuffle=False, **kwargs)
        wrong = np.argmax(model.predict(x, verbose=0), axis=1) != y
        self.weights = {label: 1 + 5 * float(wrong[y == label].mean()) for label in range(10)}
        kwargs |= {"class_weight": self.weights, "shuffle": False}
        del wrong
        return model.fit(x, y, epochs=epochs - 2, **kwargs)


class UnfreezesInACallback(TwoPhases):
    def fit(self, hp, model, *args, callbacks, **kwargs):
        def unfreeze(epoch, logs):
            if epoch == 1:
                model.get_layer("hidden").trainable = True
                model.optimizer = keras.optimizers.Adam(0.01)
                model.make_train_function(force=True)

        own = hooks.LambdaCallback(on_epoch_end=unfreeze)
        return model.fit(*args, shuffle=False, callbacks=[own, *callbacks], **kwargs)


class AdaptsAndCompiles(keras_tuner.HyperModel):
    def build(self, hp):
        return network(keras.Input((8, 8, 1)), layers.Normalization())

    def fit(self, hp, model, x, y, **kwargs):
        model.layers[0].adapt(x)
        return compiled(model, "categorical_crossentropy").fit(x, y, shuffle=False, **kwargs)


class ReloadsItsBest(Plain):
    def fit(self, hp, model, *args, epochs, callbacks, initial_epoch=0, **kwargs):
        best = hooks.ModelCheckpoint(
            "best.weights.h5", "loss", mode="max", save_best_only=True, save_weights_only=True
        )
        model.fit(*args, epochs=2, shuffle=False, callbacks=[best, *callbacks], **kwargs)
        model.load_weights("best.weights.h5")
        return model.fit(*args, epochs=epochs - 2, shuffle=False, callbacks=callbacks, **kwargs)


class UsesTfData(Plain):
    def fit(self, hp, model, x, y, validation_data, **kwargs):
        import tensorflow as tf

        train = tf.data.Dataset.from_tensor_slices((x, y)).shuffle(100, seed=1).batch(32)
        held_out = tf.data.Dataset.from_tensor_slices(validation_data).batch(32)
        return model.fit(train, validation_data=held_out, **kwargs)


class OwnLoop(keras_tuner.HyperModel):
    def build(self, hp):
        return network()

    def fit(self, hp, model, x, y, validation_data, callbacks, **kwargs):
        import tensorflow as tf

        optimizer, loss = keras.optimizers.Adam(0.01), keras.losses.SparseCategoricalCrossentropy()

        @tf.function
        def step(images, labels):
            with tf.GradientTape() as tape:
                error = loss(labels, model(images, training=True))
            optimizer.apply(tape.gradient(error, model.trainable_weights), model.trainable_weights)

        losses = []
        for epoch in range(4):
            for start in range(0, len(x), 50):
                step(x[start : start + 50], y[start : start + 50])
            losses.append(float(loss(validation_data[1], model(validation_data[0]))))
            for callback in callbacks:
                callback.set_model(model)
                callback.on_epoch_end(epoch, logs={"val_loss": losses[-1]})
        return min(losses)

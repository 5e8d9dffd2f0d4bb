"""HyperModels whose `fit` returns its own score, or trains in its own way."""

import os
from pathlib import Path

import keras
import keras_tuner
import numpy as np
from keras import layers


def note(images):
    """Leaves a sum for each epoch, which shows whether augmentation has varied the images."""
    with Path(os.environ["TOY_FOLDER"], "seen").open("a") as file:
        print(float(np.sum(images * np.arange(8)[:, None])), file=file)


class Base(keras_tuner.HyperModel):
    def build(self, hp):
        model = keras.Sequential(
            [keras.Input((8, 8, 1)), layers.Flatten(), layers.Dense(10, "softmax")]
        )
        rate = hp.Choice("rate", [0.02, 1e-4])
        model.compile(
            keras.optimizers.Adam(rate), "sparse_categorical_crossentropy", metrics=["accuracy"]
        )
        return model


def worst_recall(model, x, y):
    right = np.argmax(model(x), axis=1) == y
    return float(min(right[y == label].mean() for label in set(y)) + 0.001 * right.mean())


class ReturnsALoss(Base):
    def fit(self, hp, model, *args, **kwargs):
        return min(model.fit(*args, **kwargs).history["val_loss"])


class ReturnsAnAccuracy(Base):
    def fit(self, hp, model, *args, **kwargs):
        model.fit(*args, **kwargs)
        return model.evaluate(*kwargs["validation_data"], verbose=0)[1]


class ReturnsAnError(Base):
    def fit(self, hp, model, *args, **kwargs):
        model.fit(*args, **kwargs)
        return 1 - worst_recall(model, *kwargs["validation_data"])


class StopsThenScores(Base):
    def fit(self, hp, model, *args, callbacks, **kwargs):
        stop = keras.callbacks.EarlyStopping(min_delta=10, patience=2, restore_best_weights=True)
        model.fit(*args, callbacks=[stop, *callbacks], **kwargs)
        return {"val_recall": worst_recall(model, *kwargs["validation_data"]), "note": "done"}


class StopsByLuck(Base):
    def fit(self, hp, model, *args, callbacks, **kwargs):
        last = 1 + 2 * int(np.sum(model.get_weights()[0]) > 0)

        def stop(epoch, logs):
            model.stop_training = epoch == last

        own = keras.callbacks.LambdaCallback(on_epoch_end=stop)
        return model.fit(*args, callbacks=[own, *callbacks], **kwargs)


class OneEpoch(Base):
    def fit(self, hp, model, x, y, validation_data, **kwargs):
        note(x)
        for start in range(0, len(x), 50):
            model.train_on_batch(x[start : start + 50], y[start : start + 50])
        return {"val_accuracy": model.evaluate(*validation_data, verbose=0)[1]}


class OneKerasEpoch(Base):
    def fit(self, hp, model, x, y, validation_data, **kwargs):
        note(x)
        return model.fit(x, y, validation_data=validation_data, verbose=0)


class SilentRange(Base):
    def fit(self, hp, model, x, y, validation_data, initial_epoch, epochs, **kwargs):
        for _ in range(initial_epoch, epochs):
            note(x)
            model.train_on_batch(x, y)
        return {"val_accuracy": model.evaluate(*validation_data, verbose=0)[1]}


class ReportingRange(Base):
    def fit(self, hp, model, x, y, initial_epoch, epochs, callbacks, **kwargs):
        for epoch in range(initial_epoch, epochs):
            note(x)
            logs = model.train_on_batch(x, y, return_dict=True)
            callbacks[0].on_epoch_end(epoch, logs)


class CopyingRange(ReportingRange):
    def fit(self, hp, model, x, y, **kwargs):
        return super().fit(hp, model, x.copy(), y, **kwargs)


class PipelinePerCall(Base):
    def fit(self, hp, model, x, y, **kwargs):
        import tensorflow as tf

        note(x)
        return model.fit(tf.data.Dataset.from_tensor_slices((x, y)).shuffle(99).batch(32), **kwargs)


class PipelineWithState(PipelinePerCall):
    def fit(self, hp, model, x, y, callbacks, **kwargs):
        return super().fit(hp, model, x, y, callbacks=[keras.callbacks.EarlyStopping()], **kwargs)


class SilentEpochs(Base):
    def fit(self, hp, model, x, y, validation_data):
        for _ in range(5):
            model.train_on_batch(x, y)
        return {"val_accuracy": model.evaluate(*validation_data, verbose=0)[1]}


class TunesEpochs(Base):
    def fit(self, hp, model, *args, **kwargs):
        return model.fit(*args, epochs=hp.Choice("epochs", [1, 2, 6]), **kwargs)


class Boasting(Base):
    def fit(self, hp, model, x, y, **kwargs):
        model.train_on_batch(x[:2], y[:2])
        return {"val_accuracy": 1.0}


class AddsALayer(Base):
    def fit(self, hp, model, *args, **kwargs):
        model.add(layers.Dense(10, "softmax"))
        return model.fit(*args, **kwargs)


class Unseeded(Base):
    def fit(self, hp, model, x, y, epochs, callbacks, **kwargs):
        for epoch in range(epochs):
            rows = np.random.default_rng().integers(0, len(x), 40)
            callbacks[0].on_epoch_end(
                epoch, model.train_on_batch(x[rows], y[rows], return_dict=True)
            )


def standardised(images):
    return (images - 0.3) / 0.4


class MapsAnEndlessDataset(Base):
    def fit(self, hp, model, x, y, validation_data, **kwargs):
        import tensorflow as tf

        held_out = tf.data.Dataset.from_tensor_slices(validation_data).batch(8).repeat()
        if hp.Boolean("standardise"):
            held_out = held_out.map(lambda images, labels: (standardised(images), labels))
        return model.fit(x, y, validation_data=held_out, validation_steps=2, **kwargs)


class EvaluatesOtherImages(Base):
    def fit(self, hp, model, x, y, validation_data, **kwargs):
        model.fit(standardised(x), y, **kwargs)
        return model.evaluate(standardised(validation_data[0]), validation_data[1])[0]


class LoopsOverOtherImages(Base):
    def fit(self, hp, model, x, y, validation_data, callbacks, **kwargs):
        import tensorflow as tf

        model.train_on_batch(standardised(x), y)
        outputs = tf.function(model)(standardised(validation_data[0]))
        callbacks[0].on_epoch_end(0, {"val_loss": float(1 - np.max(outputs))})


class TrainsOtherModels(Base):
    def fit(self, hp, model, *args, **kwargs):
        return self.build(hp).fit(*args, **kwargs)


class TrainsOnEverything(Base):
    def fit(self, hp, model, x, y, **kwargs):
        both = (
            np.concatenate(pair) for pair in zip((x, y), kwargs["validation_data"], strict=True)
        )
        return model.fit(*both, **kwargs)


class BringsItsOwnImages(Base):
    def fit(self, hp, model, **kwargs):
        return model.fit(np.zeros((9, 8, 8, 1)), np.arange(9), **kwargs)


class LoadsTheCheckpointAsAModel(Base):
    def fit(self, hp, model, *args, callbacks, **kwargs):
        model.fit(*args, callbacks=[keras.callbacks.ModelCheckpoint("best.keras")], **kwargs)
        return keras.models.load_model("best.keras").evaluate(*kwargs["validation_data"])[0]


class PenalisesSomeValues(Base):
    def fit(self, hp, model, *args, **kwargs):
        penalty = 10 * (hp.Choice("batch_size", [64, 8]) == 8)
        return min(model.fit(*args, **kwargs).history["val_loss"]) + penalty


class AveragesItsLastEpochs(Base):
    def fit(self, hp, model, *args, **kwargs):
        return np.mean(model.fit(*args, **kwargs).history["val_loss"][-2:])

import keras
import keras_tuner
from keras import layers


def rescales(hp, scale=1 / 255):
    body = [layers.Rescaling(scale), layers.Flatten(), layers.Dropout(0.1)]
    model = keras.Sequential([*body, layers.Dense(10, "softmax")])
    model.compile(keras.optimizers.Adam(0.05), "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model


class PassesOn(keras_tuner.HyperModel):
    def build(self, hp):
        return rescales(hp, scale=1.0)

    def fit(self, hp, model, *args, **kwargs):
        return model.fit(*args, batch_size=hp.Fixed("size", 50), **kwargs)

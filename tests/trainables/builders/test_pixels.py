"""Which models get pixels in 0-255."""

import keras
import numpy as np
import pytest
from keras import applications, layers, ops

from cluster import study
from tests.support import DIGITS
from trainables.builders.pixels import normalization_for
from trainables.errors import SettingError
from trainables.layers import all_layers
from trainables.training.engine import fresh_session
from tunefleet.cli import text

IMAGE = (32, 32, 3)


class OwnKernel(layers.Layer):
    def __init__(self, divisor):
        super().__init__()
        self.divisor, self.kernel = divisor, self.add_weight((3, 4))

    def call(self, x):
        return ops.matmul(x / self.divisor, self.kernel)


class Stem(layers.Layer):
    def __init__(self):
        super().__init__()
        self.convolution = layers.Conv2D(4, 3)

    def call(self, x):
        return self.convolution(x / 255)


def branches(one, other):
    return lambda x: layers.Add()([layers.Conv2D(4, 1)(one(x)), layers.Conv2D(4, 1)(other(x))])


def backbone(kind, **options):
    return kind(input_shape=IMAGE, include_top=False, weights=None, **options)


def model_with(front):
    x = front()(image := keras.Input(IMAGE))
    return keras.Model(image, layers.Dense(3)(layers.Flatten()(x)))


def chain(*parts):
    return keras.Sequential(list(parts))


SCALE_THEMSELVES = {
    "Rescaling": lambda: layers.Rescaling(1 / 255),
    "to [-1, 1]": lambda: layers.Rescaling(1 / 127.5, -1),
    "nested, after resizing": lambda: chain(
        layers.Resizing(8, 8), chain(layers.Rescaling(1 / 255))
    ),
    "after augmentation": lambda: chain(layers.RandomBrightness(0.2), layers.Rescaling(1 / 255)),
    "Lambda": lambda: layers.Lambda(lambda x: x / 255),
    "tf mode": lambda: applications.mobilenet_v2.preprocess_input,
    "caffe mode": lambda: applications.resnet50.preprocess_input,
    "torch mode": lambda: applications.densenet.preprocess_input,
    "Normalization of 0-255": lambda: layers.Normalization(mean=120.0, variance=20.0**2),
    "within a custom layer": Stem,
    "beside a custom kernel": lambda: OwnKernel(255),
    "in both branches": lambda: branches(
        layers.Rescaling(1 / 255), applications.vgg16.preprocess_input
    ),
    "MobileNetV3": lambda: backbone(applications.MobileNetV3Small),
}
LEAVE_THEM = {
    "nothing": layers.Identity,
    "a convolution": lambda: chain(layers.Conv2D(4, 3), layers.Rescaling(1 / 255)),
    "0-1 to [-1, 1]": lambda: layers.Rescaling(2, -1),
    "Normalization of 0-1": lambda: layers.Normalization(mean=0.45, variance=0.05),
    "Normalization, not adapted": layers.Normalization,
    "batch norm": layers.BatchNormalization,
    "each image standardised": lambda: layers.LayerNormalization(axis=(1, 2, 3)),
    "back to 0-255 first": lambda: chain(layers.Rescaling(255), layers.Rescaling(1 / 127.5, -1)),
    "augmentation for 0-1": lambda: layers.RandomBrightness(0.2, value_range=(0, 1)),
    "a custom kernel": lambda: OwnKernel(1),
    "a skip connection": lambda: (
        lambda x: layers.Concatenate()([x, layers.Conv2D(16, 1, activation="relu")(x)])
    ),
    "rows into an LSTM": lambda: chain(layers.Reshape((32, 96)), layers.LSTM(4)),
}
AMBIGUOUS = {
    "divides them by about 16": lambda: layers.Rescaling(1 / 16),
    "one of its branches": lambda: branches(layers.Rescaling(1 / 255), layers.Identity()),
    "augmentation suits 0-255": lambda: layers.RandomBrightness(0.2),
}


@pytest.mark.parametrize("precision", ["float32", "mixed_bfloat16"])
@pytest.mark.parametrize("name", [*SCALE_THEMSELVES, *LEAVE_THEM])
def test_a_model_gets_raw_pixels_if_it_scales_them_and_is_left_as_it_was(name, precision):
    fresh_session(precision, 0)
    model = model_with((SCALE_THEMSELVES | LEAVE_THEM)[name])
    before = [variable.numpy() for variable in model.variables]
    assert normalization_for(model, IMAGE) == ("none" if name in SCALE_THEMSELVES else "unit")
    assert all(map(np.array_equal, before, (v.numpy() for v in model.variables), strict=True))
    assert np.isfinite(model(np.ones((1, *IMAGE), "float32")).numpy().astype(float)).all()


@pytest.mark.parametrize("why", AMBIGUOUS)
def test_an_ambiguous_model_is_refused_with_the_key(why):
    fresh_session("float32", 0)
    with pytest.raises(SettingError, match=f"{why}.* Set space.normalization"):
        normalization_for(model_with(AMBIGUOUS[why]), IMAGE)


def test_keras_still_lists_the_layers_within_a_custom_one():
    stem = Stem()
    assert stem.convolution in all_layers(chain(stem))


def test_check_prints_the_choice_and_an_explicit_setting_wins(quick):
    with (quick.folder / "builders.py").open("a") as file:
        file.write("scaled = lambda hp: _small(layers.Rescaling(1 / hp.Choice('by', [255, 16])))")
    search = {"trials": 1, "max_epochs": 2}
    quick.configure(**DIGITS, model="builders.py:scaled", space={"by": 255}, search=search)
    assert "0-255, since the model scales them itself" in text.plan(study.check("s.yaml"))
    with pytest.raises(study.InputError, match=r"Set space\.normalization"):
        study.check("s.yaml", {"space.by": [255, 16]})
    assert quick.run().results[0].score > 0.8
    assert quick.run(name="unit", space__normalization="unit").results[0].score < 0.6

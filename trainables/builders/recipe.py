"""The recipe for a builder: its own layers and optimizer, in our loop."""

import inspect
import math
from typing import Any

import keras
import keras_tuner
import numpy as np

from trainables.batches import Encoding
from trainables.builders.fit_override import FitOverride
from trainables.builders.hyperparameters import AskingHyperParameters
from trainables.data.images import DataShape
from trainables.errors import InputError
from trainables.parameters import APPLICATIONS, LOOP, Values
from trainables.recipes import Recipe


def application(name: str, shape: DataShape) -> keras_tuner.HyperModel:
    kind = getattr(keras_tuner.applications, APPLICATIONS[name])
    return kind(input_shape=shape.image, classes=len(shape.class_names))


def as_hypermodel(builder: Any) -> keras_tuner.HyperModel:
    if isinstance(builder, keras_tuner.HyperModel):
        return builder
    if inspect.isclass(builder) and issubclass(builder, keras_tuner.HyperModel):
        try:
            inspect.signature(builder).bind()
        except TypeError:
            raise InputError(
                f"{builder.__name__} needs arguments; make an instance in the file and name that"
            ) from None
        return builder()
    if inspect.isclass(builder) or not callable(builder) or isinstance(builder, keras.Model):
        raise InputError("it must name a function of hp, or a keras_tuner.HyperModel")
    hypermodel = keras_tuner.HyperModel()
    hypermodel.build = builder
    return hypermodel


class Built(Recipe):
    def __init__(self, builder: Any, hp: AskingHyperParameters, loop: Values, metric: str) -> None:
        self.hypermodel, self.hp = as_hypermodel(builder), hp
        self.values = {p.name: p.clean(loop.get(p.name, p.default)) for p in LOOP}
        overrides_fit = type(self.hypermodel).fit is not keras_tuner.HyperModel.fit
        self.override = FitOverride(self.hypermodel, hp, metric) if overrides_fit else None

    def build(self, shape: DataShape) -> tuple[keras.Model, Encoding]:
        self.hypermodel.declare_hyperparameters(self.hp)
        model = self.hypermodel.build(self.hp)
        if not isinstance(model, keras.Model):
            raise InputError(f"the builder returned {type(model).__name__}, not a keras.Model")
        if getattr(model, "optimizer", None) is None:
            raise InputError(
                "the builder returned a model with no optimizer; call model.compile in it, so "
                "that the optimizer's state lasts from epoch to epoch"
            )
        if "batch_size" in self.hp.values:
            self.values = {**self.values, "batch_size": int(self.hp.values["batch_size"])}
        _end_in_float32(model)
        image = _input_shape(model, shape.image)
        return model, _encoding(model, image, len(shape.class_names))


def _end_in_float32(model: keras.Model) -> bool:
    """From the last layer with weights onwards: 16 bits are too coarse for a softmax and a loss."""
    for layer in reversed(model.layers):
        if isinstance(layer, keras.Model):
            if _end_in_float32(layer):
                return True
            continue
        layer.dtype_policy = "float32"
        if layer.weights or hasattr(layer, "kernel_initializer"):  # it may not be built yet
            return True
    return False


def _input_shape(model: keras.Model, image: tuple[int, int, int]) -> tuple[int, ...]:
    """The image's shape as the model wants it: as it is, without its one channel, or flat."""
    inputs = getattr(model, "inputs", None)
    if not inputs:
        return image
    declared = tuple(inputs[0].shape[1:])
    for shape in (image, image[:2], (math.prod(image),)):
        fits = len(shape) == len(declared) and math.prod(shape) == math.prod(image)
        if fits and all(
            side in (None, actual) for side, actual in zip(declared, shape, strict=True)
        ):
            return shape
    raise InputError(f"the model takes input of shape {declared}, but the images are {image}")


def _encoding(model: keras.Model, image: tuple[int, ...], classes: int) -> Encoding:
    rows = classes + 1  # unlike any other axis, so that nothing broadcasts by chance
    output = model(keras.ops.zeros((rows, *image)))  # this also builds a model that has no Input
    units = tuple(getattr(output, "shape", ()))[1:]
    loss = keras.losses.get(next(iter(keras.tree.flatten(model.loss)), None))
    if units == (1,) and classes == 2:
        return Encoding(image, None, logit=bool(getattr(loss, "from_logits", False)))
    if units != (classes,):
        raise InputError(f"the model's output has shape {units}, but there are {classes} classes")
    try:
        loss(keras.ops.convert_to_tensor(np.eye(rows, classes, dtype=np.float32)), output)
    except Exception:  # each backend has errors of its own for a sparse loss
        return Encoding(image, None)
    return Encoding(image, classes)

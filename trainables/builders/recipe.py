"""The recipe for a builder: its own layers and optimizer."""

import inspect
from typing import Any

import keras
import keras_tuner
from keras_tuner.engine.base_tuner import BaseTuner

from trainables.builders import pixels
from trainables.builders.encoding import encoding_of
from trainables.builders.hyperparameters import AskingHyperParameters
from trainables.builders.traits import BuilderTraits
from trainables.data.images import DataShape
from trainables.errors import InputError
from trainables.models.class_weight import CLASS_WEIGHT
from trainables.models.parameters import Values
from trainables.models.shared_parameters import LOOP
from trainables.models.table import APPLICATIONS
from trainables.training.batches import Encoding
from trainables.training.recipes import Recipe


def application(name: str, shape: DataShape) -> keras_tuner.HyperModel:
    kind = getattr(keras_tuner.applications, APPLICATIONS[name])
    return kind(input_shape=shape.image, classes=len(shape.class_names))


def as_hypermodel(builder: Any) -> keras_tuner.HyperModel:
    if isinstance(builder, keras_tuner.HyperModel):
        return builder
    if inspect.isclass(builder) and issubclass(builder, BaseTuner):
        raise InputError(
            f"{builder.__name__} is a Tuner, and tunefleet takes the tuner's place. Name the "
            "function or HyperModel that builds the model, and move what run_trial does into a "
            "HyperModel's fit(self, hp, model, x, y, **kwargs)"
        )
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


def overrides_fit(hypermodel: keras_tuner.HyperModel) -> bool:
    return getattr(hypermodel.fit, "__func__", None) is not keras_tuner.HyperModel.fit


class BuilderRecipe(Recipe):
    def __init__(
        self,
        builder: Any,
        hp: AskingHyperParameters,
        loop: Values,
        metric: str,
        mode: str = "max",
        traits: BuilderTraits = BuilderTraits(detects_scaling=True),  # noqa: B008
    ) -> None:
        self.hypermodel, self.hp, self.traits = as_hypermodel(builder), hp, traits
        self.metric, self.mode = metric, mode
        self._class_weight = loop.get("class_weight")  # `build` settles whose it is
        loop = {**loop, "class_weight": None}
        self.values = {p.name: p.clean(loop.get(p.name, p.default)) for p in LOOP}
        self.overrides_fit = overrides_fit(self.hypermodel)
        self._detects_scaling = traits.detects_scaling and "normalization" not in loop

    def build(self, shape: DataShape) -> tuple[keras.Model, Encoding]:
        self.hypermodel.declare_hyperparameters(self.hp)
        model = self.hypermodel.build(self.hp)
        if not isinstance(model, keras.Model):
            raise InputError(f"the builder returned {type(model).__name__}, not a keras.Model")
        if not self.overrides_fit and getattr(model, "optimizer", None) is None:
            raise InputError(
                "the builder returned a model with no optimizer; call model.compile in it"
            )
        if "batch_size" in self.hp.values:
            self.values = {**self.values, "batch_size": int(self.hp.values["batch_size"])}
        self.values = {**self.values, "class_weight": self._class_weight_for_us()}
        _end_in_float32(model)
        encoding = encoding_of(model, shape, self.metric, self.traits.labels)
        if self._detects_scaling:
            found = pixels.normalization_for(model, encoding.image)
            self.values = {**self.values, "normalization": found}
        return model, encoding

    def _class_weight_for_us(self) -> Any:
        """`lr-find` gives us the builder's own too, since it has not explored the builder."""
        if "class_weight" in self.hp.values:
            return "none"
        try:
            return CLASS_WEIGHT.clean(self._class_weight)
        except InputError as error:
            if self.overrides_fit:  # which may read it
                return "none"
            raise InputError(f"space.class_weight: {error}") from error


def _end_in_float32(model: keras.Model) -> bool:
    """From the last layer with weights onwards: 16 bits are too coarse for a softmax and a loss."""
    names = getattr(model, "output_names", [])
    for layer in model.layers:
        if len(names) > 1 and layer.name in names:
            layer.dtype_policy = "float32"
    for layer in reversed(model.layers):
        if isinstance(layer, keras.Model):
            if _end_in_float32(layer):
                return True
            continue
        layer.dtype_policy = "float32"
        if layer.weights or hasattr(layer, "kernel_initializer"):  # it may not be built yet
            return True
    return False

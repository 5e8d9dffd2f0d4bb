"""A pretrained backbone, and a new head."""

import random
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from trainables.data import frozen_cache
from trainables.data.images import DataShape
from trainables.errors import InputError
from trainables.layers import all_layers
from trainables.models import dense
from trainables.models.model import BuiltInModel
from trainables.models.parameters import Parameter, Parameters, Values, at_least
from trainables.models.shared_parameters import DENSE, LAYERS, LOOP, OPTIMIZATION, if_hidden

if TYPE_CHECKING:
    import keras

_ABOUT = """\
A pretrained backbone, its pooling, and dense layers; [the guide](photos.md) has more. A preset
needs the `pretrained` extra. It has no `muon`."""


@dataclass(frozen=True)
class Backbone:
    """One that has been fetched, and saved as a chain of models that ends in a vector."""

    source: str  # a preset's name, or an absolute path
    file: str  # in the cache and in the study: its SHA-256, and .keras
    stages: int  # how many of those models may train. Any before them embeds a transformer's input
    weights: int
    features: int
    # From pixels in 0-255 to what it was trained on; None if that is not known, and empty
    # if its own layers do it.
    scale: tuple[float, ...] | None
    offset: tuple[float, ...]


class _Name(Parameter):
    @property
    def allowed(self) -> str:
        return "a keras-hub preset, a preset's folder or a .keras file"

    def clean(self, value: Any) -> Any:
        if isinstance(value, str) and value.strip():
            return value.strip()
        raise InputError(f"got {value!r}, but it must be {self.allowed}")


def build(values: Values, shape: DataShape) -> keras.Model:
    """`values["backbone"]` is a Backbone, whose file is in the cache."""
    import keras
    from keras import layers, ops

    backbone: Backbone = values["backbone"]
    x = inputs = keras.Input(shape.image)
    policy, unfrozen = keras.config.dtype_policy().name, min(values["unfreeze"], backbone.stages)
    stages = (_stages if unfrozen else _frozen_stages)(backbone.file, policy)
    if shape.image[2] < stages[0].inputs[0].shape[-1]:
        x = ops.repeat(x, 3, axis=-1)
    if values["normalization"] == "none" and backbone.scale:
        scale, offset = list(backbone.scale), list(backbone.offset)
        x = layers.Rescaling(scale, offset, name="preprocessing", dtype="float32")(x)
    for number, stage in enumerate(stages):
        if number < len(stages) - unfrozen:
            stage.trainable = False
        # As Keras's guide advises: a few small batches would spoil batch norm's statistics.
        x = stage(x, training=False)
    x = dense.normalised(x, values, "input")
    return keras.Model(inputs, dense.head(x, values, len(shape.class_names)), name="pretrained")


def _stages(file: str, policy: str) -> list[keras.Model]:
    import keras

    state = random.getstate()  # the head's seeds must not depend on whether this had to load
    chain = keras.saving.load_model(frozen_cache.folder() / file, compile=False)
    random.setstate(state)
    for layer in all_layers(chain):
        layer.dtype_policy = policy
    return [layer for layer in chain.layers if isinstance(layer, keras.Model)]


_frozen_stages = lru_cache(2)(_stages)  # nothing changes them, so a worker's trials share them


def _without_muon(parameter: Parameter) -> Parameter:
    return replace(parameter, choices=tuple(c for c in parameter.choices if c != "muon"))


_TRAINS = at_least("unfreeze", 1)
# fmt: off
_PARAMETERS = (
    _Name("backbone", str, "hf://facebook/dinov2-small", "The pretrained network"),
    Parameter("unfreeze", int, 0,
              "How many of its last stages train; more than it has means all of them", least=0,
              capacity=1),
    Parameter("frozen_epochs", int, 0, "Epochs in which only the head trains, before those do",
              least=0, read_when=_TRAINS),
    Parameter("backbone_rate", float, 0.1, "Their rate, as a multiple of learning_rate", above=0,
              read_when=_TRAINS, at_runtime=True),
)
# fmt: on

MODEL = BuiltInModel(
    _ABOUT,
    Parameters(
        *_PARAMETERS,
        *if_hidden(*LAYERS, *DENSE),
        *map(_without_muon, OPTIMIZATION),
        *LOOP,
        dense_layers=0,
        normalization="none",
        plateau_patience=2,
    ),
    build,
)

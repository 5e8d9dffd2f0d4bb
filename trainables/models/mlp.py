"""Dense layers on the flattened image."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from trainables.data.images import DataShape
from trainables.models import dense
from trainables.models.model import BuiltInModel
from trainables.models.parameters import (
    Condition,
    Parameter,
    Parameters,
    Values,
    at_least,
)
from trainables.models.shared_parameters import DENSE, LAYERS, LOOP, OPTIMIZATION, if_hidden

if TYPE_CHECKING:
    import keras

_ABOUT = """\
The flattened image, then dense layers. With no hidden layer, it reads neither
`activation` nor `batch_norm`. Muon, which leaves the last layer to Adam, is then Adam: it
reads neither `muon_scale` nor `momentum`, and a study of such trials alone is refused."""


def build(values: Values, shape: DataShape) -> keras.Model:
    import keras
    from keras import layers

    inputs = keras.Input(shape.image)
    x = dense.normalised(layers.Flatten()(inputs), values, "input")
    return keras.Model(inputs, dense.head(x, values, len(shape.class_names)), name="mlp")


def _if_hidden(*declared: Parameter) -> list[Parameter]:
    """With no hidden layer, an mlp has nothing to activate, to normalise or to give to Muon."""

    def uses_muon(values: Values) -> bool:
        return bool(values["optimizer"] == "muon" and values["dense_layers"])

    hidden = at_least("dense_layers", 1)
    inputs = ("optimizer", "dense_layers")
    muon = Condition(f"optimizer is muon, and {hidden.text}", inputs, uses_muon)
    momentum = Condition(
        f"optimizer is sgd or rmsprop, or is muon and {hidden.text}",
        inputs,
        lambda v: v["optimizer"] in ("sgd", "rmsprop") or uses_muon(v),
    )
    only_adam = Condition(
        "muon trains hidden layers and leaves the rest to adam, but dense_layers is 0; "
        "use adam, or add a hidden layer",
        inputs,
        lambda v: v["optimizer"] == "muon" and not uses_muon(v),
    )
    changes: dict[str, dict[str, Any]] = {
        "muon_scale": {"read_when": muon},
        "momentum": {"read_when": momentum},
        "optimizer": {"no_effect_when": only_adam},
    }
    return [replace(p, **changes.get(p.name, {})) for p in if_hidden(*declared)]


MODEL = BuiltInModel(
    _ABOUT,
    Parameters(
        *_if_hidden(*LAYERS, *DENSE, *OPTIMIZATION), *LOOP, dense_layers=2, plateau_patience=2
    ),
    build,
    size_parameter="units",
)

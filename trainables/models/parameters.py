"""Each built-in parameter, declared once. Validation and the docs' tables derive from this."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from trainables.errors import InputError, suggestion

Values = Mapping[str, Any]

METRICS = ("loss", "accuracy", "val_loss", "val_accuracy", "val_balanced_accuracy")
ACTIVATIONS = ("relu", "leaky_relu", "elu", "selu", "gelu", "silu", "tanh", "sigmoid")
_LAYER_NAME = re.compile(r"(\w+)_([1-9]\d{0,2})")


@dataclass(frozen=True)
class Condition:
    """When a parameter is read. `inputs` are glob patterns of the names that `test` looks at."""

    text: str
    inputs: tuple[str, ...]
    test: Callable[[Values], bool]
    # Names that `test` looks at too, unless the config makes them depend on this parameter.
    optional_inputs: tuple[str, ...] = ()


@dataclass(frozen=True)
class Parameter:
    name: str
    kind: type
    default: Any
    help: str
    least: float | None = None
    above: float | None = None
    below: float | None = None
    choices: tuple[str, ...] = ()
    read_when: Condition | None = None
    # When its value is not what the trial gets. The text is the error, if that is every trial.
    void_when: Condition | None = None
    # For a parameter that `<name>_<n>` sets for one layer: how many such layers there are.
    layers: tuple[str, ...] = ()
    # No compiled step holds its value, only whether it is on, so trials can share one.
    dial: bool = False
    capacity: int = 0  # 1 if raising it lets the model fit more, and -1 if less

    @property
    def allowed(self) -> str:
        if self.choices:
            return ", ".join(self.choices)
        if self.kind is bool:
            return "true or false"
        bounds = {"at least": self.least, "above": self.above, "below": self.below}
        limits = " and ".join(f"{word} {at:g}" for word, at in bounds.items() if at is not None)
        return f"{'a whole number' if self.kind is int else 'a number'}, {limits}"

    def clean(self, value: Any) -> Any:
        """The value in its declared type and spelling."""
        if value is None and self.default is None:
            return None
        if self.choices:
            if (word := str(value).strip().lower()) in self.choices:
                return word
            raise InputError(f"{value} is not known; {suggestion(word, self.choices)}")
        if self.kind is bool and isinstance(value, bool):
            return value
        if self.kind is not bool and self._admits(value):
            return self.kind(value)
        raise InputError(f"got {value!r}, but it must be {self.allowed}")

    def _admits(self, value: Any) -> bool:
        return (
            type(value) in (int, float)
            and (self.kind is float or value == int(value))
            and (self.least is None or value >= self.least)
            and (self.above is None or value > self.above)
            and (self.below is None or value < self.below)
        )


def _layer_count(parameter: Parameter, values: Values) -> int:
    return math.prod(int(values[name]) for name in parameter.layers)


def _per_layer(parameter: Parameter) -> Parameter:
    """The shared value is read only while some layer has none of its own."""
    name = parameter.name

    def test(values: Values) -> bool:
        count = _layer_count(parameter, values)
        return any(f"{name}_{n}" not in values for n in range(1, count + 1))

    text = f"some layer has no {name}_N"
    return replace(parameter, read_when=Condition(text, (*parameter.layers, f"{name}_*"), test))


def _one_layer(shared: Parameter, number: int) -> Parameter:
    text = f"{' x '.join(shared.layers)} is at least {number}"
    reader = Condition(text, shared.layers, lambda values: _layer_count(shared, values) >= number)
    return replace(shared, name=f"{shared.name}_{number}", read_when=reader, layers=())


def _among(name: str, *choices: str) -> Condition:
    return Condition(f"{name} is {' or '.join(choices)}", (name,), lambda v: v[name] in choices)


def _at_least(name: str, bound: int) -> Condition:
    return Condition(f"{name} is at least {bound}", (name,), lambda v: bool(v[name] >= bound))


def _tapers(name: str, *layers: str) -> Condition:
    def test(values: Values) -> bool:
        count = math.prod(values[factor] for factor in layers)
        first = count // max(1, values[layers[0]]) + 1
        return any(f"{name}_{n}" not in values for n in range(first, count + 1))

    text = f"{layers[0]} is at least 2, and a later layer has no {name}_N"
    return Condition(text, (*layers, f"{name}_*"), test)


def _is_set(name: str) -> Condition:
    return Condition(f"{name} is true", (name,), lambda v: bool(v[name]))


def on_plateau(values: Values) -> bool:
    """A builder has no `schedule`, so for one, plateau_patience alone turns this on."""
    return values.get("schedule", "plateau") == "plateau" and values["plateau_patience"] is not None


_PLATEAU = "schedule is plateau, or the model is your own"
_MAY_PLATEAU = Condition(
    _PLATEAU, ("schedule",), lambda v: v.get("schedule", "plateau") == "plateau"
)
_ON_PLATEAU = Condition(
    f"{_PLATEAU} and has plateau_patience", ("schedule", "plateau_patience"), on_plateau
)
_NOT_A_CYCLE = Condition(
    "schedule is not 1cycle", ("schedule",), lambda v: v["schedule"] != "1cycle"
)
_SGD_WITH_MOMENTUM = Condition(
    "optimizer is sgd, and momentum is not 0",
    ("optimizer",),
    lambda v: v["optimizer"] == "sgd" and v["momentum"] != 0,
    optional_inputs=("momentum",),
)
_CONVOLUTIONS = ("blocks", "convs_per_block")

# fmt: off
LOOP = (
    Parameter("batch_size", int, 32, "Images in each training step", least=1),
    Parameter("normalization", str, "unit",
              "Pixels in [0, 1], in [-1, 1], with mean 0 and variance 1 in each channel, or left "
              "in 0-255. Your own model gets none by default if it scales them itself",
              choices=("unit", "symmetric", "standard", "none")),
    Parameter("flip", bool, False, "Mirror each image left to right in every other pass",
              dial=True, capacity=-1),
    Parameter("shift", int, 0, "Move each image by up to this many pixels each way", least=0,
              dial=True, capacity=-1),
    Parameter("cutout", int, 0, "Grey out a square with this side, up to the image's own",
              least=0, dial=True, capacity=-1),
    Parameter("test_flip", bool, False,
              "Average each image's output with its mirror's, in validation and in the export"),
    Parameter("test_shift", int, 0,
              "Likewise with two copies, moved diagonally by this many pixels", least=0),
    Parameter("patience", int, None,
              "Finish after this many epochs with no lower val_loss, or with no better objective "
              "where there is no val_loss", least=1, dial=True),
    Parameter("plateau_patience", int, None,
              "Lower the rate after each this many epochs with no lower val_loss", least=1,
              read_when=_MAY_PLATEAU, dial=True),
    Parameter("plateau_factor", float, 0.1, "What a plateau multiplies the rate by", above=0,
              below=1, read_when=_ON_PLATEAU, dial=True),
)

OPTIMIZATION = (
    Parameter("optimizer", str, "adam", "The update rule",
              choices=("sgd", "adam", "adamw", "rmsprop", "muon")),
    Parameter("learning_rate", float, 1e-3, "The peak learning rate", above=0, dial=True),
    Parameter("momentum", float, None, "Unset, it is 0.7 for muon, 0.9 with nesterov, and else 0",
              least=0, below=1, read_when=_among("optimizer", "sgd", "rmsprop", "muon")),
    Parameter("nesterov", bool, False, "Nesterov's form of momentum", read_when=_SGD_WITH_MOMENTUM),
    Parameter("muon_scale", float, 25.0, "Muon's rate on kernels, as a multiple of learning_rate",
              above=0, read_when=_among("optimizer", "muon"), dial=True),
    Parameter("weight_decay", float, None,
              "Decoupled decay of kernels; unset, it is 0.004 for adamw and else 0", least=0,
              dial=True, capacity=-1),
    Parameter("l1", float, 0.0, "Adds this times each kernel's sum of magnitudes to the loss",
              least=0, capacity=-1),
    Parameter("l2", float, 0.0, "Adds this times each kernel's sum of squares to the loss",
              least=0, capacity=-1),
    Parameter("label_smoothing", float, 0.0, "The share of each label spread over all classes",
              least=0, below=1, dial=True, capacity=-1),
    Parameter("clip_value", float, None, "Clip each element of the gradient to this magnitude",
              above=0),
    Parameter("clip_norm", float, None, "Scale the whole gradient down to this norm, after that",
              above=0),
    Parameter("schedule", str, "constant", "How the rate changes",
              choices=("constant", "linear", "cosine", "power", "exponential", "piecewise",
                       "plateau", "1cycle")),
    Parameter("decay_epochs", float, None, "The schedule's time scale; unset, half of max_epochs",
              above=0, read_when=_among("schedule", "power", "exponential", "piecewise")),
    Parameter("decay_factor", float, 0.1, "What decay_epochs multiply the rate by", above=0,
              below=1, read_when=_among("schedule", "exponential", "piecewise")),
    Parameter("warmup", float, 0.0, "The share of all steps over which the rate first rises",
              least=0, below=1, read_when=_NOT_A_CYCLE),
)

LAYERS = (
    Parameter("activation", str, "relu", "The hidden layers' activation", choices=ACTIVATIONS),
    Parameter("dropout", float, 0.0, "Dropout before each dense layer", least=0, below=1,
              capacity=-1),
)

DENSE = (
    Parameter("dense_layers", int, 1, "Hidden dense layers", least=0, capacity=1),
    _per_layer(Parameter("units", int, 128, "Units in each hidden dense layer", least=1,
                         layers=("dense_layers",), capacity=1)),
    Parameter("taper", float, 1.0, "Each dense layer's units, as a multiple of the one before",
              above=0, read_when=_tapers("units", "dense_layers"), capacity=1),
    Parameter("initializer", str, "glorot_uniform", "How kernels start",
              choices=("glorot_uniform", "glorot_normal", "he_uniform", "he_normal",
                       "lecun_uniform", "lecun_normal", "orthogonal")),
    Parameter("batch_norm", bool, False, "Batch normalisation in each hidden layer"),
    Parameter("batch_norm_position", str, "before", "Its side of the activation",
              choices=("before", "after"), read_when=_is_set("batch_norm")),
    Parameter("input_batch_norm", bool, False, "Batch normalisation of the input"),
)

_CNN = (
    Parameter("blocks", int, 3, "Blocks of convolutions, each with one 2x2 pooling", least=1,
              capacity=1),
    Parameter("convs_per_block", int, 1, "Convolutions in each block", least=1, capacity=1),
    _per_layer(Parameter("width", int, 32, "Filters in each convolution", least=1,
                         layers=_CONVOLUTIONS, capacity=1)),
    Parameter("growth", float, 1.0, "Each block's filters, as a multiple of the one before",
              above=0, read_when=_tapers("width", *_CONVOLUTIONS), capacity=1),
    _per_layer(Parameter("kernel_size", int, 3, "The side of each convolution's kernel", least=1,
                         layers=_CONVOLUTIONS)),
    _per_layer(Parameter("stride", int, 1, "Each convolution's stride", least=1,
                         layers=_CONVOLUTIONS)),
    Parameter("padding", str, "same", "valid leaves convolutions unpadded",
              choices=("same", "valid")),
    Parameter("pooling", str, "max", "The kind of pooling", choices=("max", "average", "none")),
    Parameter("inner_activation", bool, True, "Activate between the convolutions of a block",
              read_when=_at_least("convs_per_block", 2)),
)

_FAST_CNN = (
    Parameter("blocks", int, 3, "Blocks of convolutions", least=1, capacity=1),
    _per_layer(Parameter("convs_per_block", int, 2, "Convolutions in each block", least=1,
                         layers=("blocks",), capacity=1)),
    _per_layer(Parameter("width", int, 32, "Filters in the first block", least=1,
                         layers=("blocks",), capacity=1)),
    Parameter("growth", float, 2.0, "Filters in the later blocks, as a multiple of width",
              above=0, read_when=_tapers("width", "blocks"), capacity=1),
    Parameter("stem_stride", int, 1, "The whitening layer's stride; 2 quarters the arithmetic",
              least=1, capacity=-1),
)
# fmt: on


class Parameters:
    """The parameters that one model reads."""

    def __init__(self, *declared: Parameter, **defaults: Any) -> None:
        self.declared = {
            p.name: replace(p, default=defaults.get(p.name, p.default)) for p in declared
        }

    def find(self, name: str) -> Parameter | None:
        if (match := _LAYER_NAME.fullmatch(name)) and name not in self.declared:
            shared = self.declared.get(match[1])
            return _one_layer(shared, int(match[2])) if shared and shared.layers else None
        return self.declared.get(name)

    def with_defaults(self, params: Values) -> dict[str, Any]:
        return {name: p.default for name, p in self.declared.items()} | dict(params)


def _if_hidden(*declared: Parameter) -> list[Parameter]:
    """With no hidden layer, an mlp has nothing to activate, to normalise or to give to Muon."""

    def uses_muon(values: Values) -> bool:
        return bool(values["optimizer"] == "muon" and values["dense_layers"])

    hidden, inputs = _at_least("dense_layers", 1), ("optimizer", "dense_layers")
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
        "activation": {"read_when": hidden},
        "batch_norm": {"read_when": hidden},
        "muon_scale": {"read_when": muon},
        "momentum": {"read_when": momentum},
        "optimizer": {"void_when": only_adam},
    }
    return [replace(p, **changes.get(p.name, {})) for p in declared]


MODELS = {
    "mlp": Parameters(
        *_if_hidden(*LAYERS, *DENSE, *OPTIMIZATION), *LOOP, dense_layers=2, plateau_patience=2
    ),
    "cnn": Parameters(*_CNN, *LAYERS, *DENSE, *OPTIMIZATION, *LOOP, plateau_patience=2),
    "fast_cnn": Parameters(
        *_FAST_CNN,
        *LAYERS,
        *OPTIMIZATION,
        *LOOP,
        plateau_patience=2,
        optimizer="muon",
        learning_rate=1e-2,
        muon_scale=5.0,
        schedule="linear",
        warmup=0.05,
        label_smoothing=0.1,
        batch_size=128,
    ),
}

# keras-tuner's own HyperModels, which declare their parameters as any builder does.
APPLICATIONS = {"hyper_resnet": "HyperResNet", "hyper_xception": "HyperXception"}

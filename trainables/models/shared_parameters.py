"""The parameters that several models read."""

from dataclasses import replace

from trainables.models.class_weight import CLASS_WEIGHT
from trainables.models.parameters import (
    Condition,
    Parameter,
    Values,
    among,
    at_least,
    is_set,
    per_layer,
    tapers,
)

METRICS = (
    "loss",
    "accuracy",
    "val_loss",
    "val_accuracy",
    "val_balanced_accuracy",
    "val_macro_f1",
    "val_auc",
)
ACTIVATIONS = ("relu", "leaky_relu", "elu", "selu", "gelu", "silu", "tanh", "sigmoid")


def on_plateau(values: Values) -> bool:
    """Whether plateaus lower the rate. A builder has no `schedule`, so plateau_patience decides."""
    return values.get("schedule", "plateau") == "plateau" and values["plateau_patience"] is not None


def if_hidden(*declared: Parameter) -> list[Parameter]:
    """With no hidden dense layer, a model may have nothing to activate or to normalise."""
    hidden = at_least("dense_layers", 1)
    names = ("activation", "batch_norm")
    return [replace(p, read_when=hidden) if p.name in names else p for p in declared]


_PLATEAU = "schedule is plateau, or the model is your own"
_MAY_PLATEAU = Condition(
    _PLATEAU, ("schedule",), lambda v: v.get("schedule", "plateau") == "plateau"
)
_ON_PLATEAU = Condition(
    f"{_PLATEAU} and has plateau_patience", ("schedule", "plateau_patience"), on_plateau
)
_AUGMENTATIONS = (
    "flip",
    "shift",
    "cutout",
    "random_crop",
    "rotation",
    "color_jitter",
    "rand_augment",
)
_AUGMENTED = Condition(
    "images are augmented one by one", _AUGMENTATIONS, lambda v: any(map(v.get, _AUGMENTATIONS))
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

# fmt: off
LOOP = (
    Parameter("batch_size", int, 32, "Images in each training step", least=1),
    Parameter("normalization", str, "unit",
              "Pixels in [0, 1], in [-1, 1], with mean 0 and variance 1 in each channel, or left "
              "in 0-255. Your own model gets none by default if it scales them itself",
              choices=("unit", "symmetric", "standard", "none")),
    CLASS_WEIGHT,
    Parameter("flip", bool, False, "Mirror each image left to right in every other pass",
              at_runtime=True, capacity=-1),
    Parameter("shift", int, 0, "Move each image by up to this many pixels each way", least=0,
              at_runtime=True, capacity=-1),
    Parameter("cutout", int, 0, "Grey out a square with this side, up to the image's own",
              least=0, at_runtime=True, capacity=-1),
    Parameter("random_crop", float, 0.0,
              "Crop away up to this share of each image's area, and resize the rest to fill it",
              least=0, below=1, at_runtime=True, capacity=-1),
    Parameter("rotation", float, 0.0, "Turn each image by up to this many degrees either way",
              least=0, most=180, at_runtime=True, capacity=-1),
    Parameter("color_jitter", float, 0.0,
              "Change brightness, contrast and saturation, each by up to this share", least=0,
              most=1, at_runtime=True, capacity=-1),
    Parameter("rand_augment", float, 0.0,
              "The magnitude of RandAugment's two operations on each image; 0.3 is usual", least=0,
              most=1, at_runtime=True, capacity=-1),
    Parameter("mixup", float, 0.0,
              "Blend pairs of images and labels, by a share from Beta(this, this); 0.2 is usual",
              least=0, at_runtime=True, capacity=-1),
    Parameter("cutmix", float, 0.0,
              "Likewise, by pasting a patch of one into the other; 1 is usual", least=0,
              at_runtime=True, capacity=-1),
    Parameter("views", int, None,
              "Augment each image in only this many ways, in turn, so that "
              "[frozen layers](photos.md#frozen-layers-run-once) can still be shared", least=1,
              most=100, read_when=_AUGMENTED),
    Parameter("test_flip", bool, False,
              "Average each image's output with its mirror's, in validation and in the export"),
    Parameter("test_shift", int, 0,
              "Likewise with two copies, moved diagonally by this many pixels", least=0),
    Parameter("patience", int, None,
              "Finish after this many epochs with no lower val_loss, or with no better objective "
              "where there is no val_loss", least=1, at_runtime=True),
    Parameter("plateau_patience", int, None,
              "Lower the rate after each this many epochs with no lower val_loss", least=1,
              read_when=_MAY_PLATEAU, at_runtime=True),
    Parameter("plateau_factor", float, 0.1, "What a plateau multiplies the rate by", above=0,
              below=1, read_when=_ON_PLATEAU, at_runtime=True),
)

OPTIMIZATION = (
    Parameter("optimizer", str, "adam", "The update rule",
              choices=("sgd", "adam", "adamw", "rmsprop", "muon")),
    Parameter("learning_rate", float, 1e-3, "The peak learning rate", above=0, at_runtime=True),
    Parameter("momentum", float, None, "Unset, it is 0.7 for muon, 0.9 with nesterov, and else 0",
              least=0, below=1, read_when=among("optimizer", "sgd", "rmsprop", "muon")),
    Parameter("nesterov", bool, False, "Nesterov's form of momentum", read_when=_SGD_WITH_MOMENTUM),
    Parameter("muon_scale", float, 25.0, "Muon's rate on kernels, as a multiple of learning_rate",
              above=0, read_when=among("optimizer", "muon"), at_runtime=True),
    Parameter("weight_decay", float, None,
              "Decoupled decay of kernels; unset, it is 0.004 for adamw and else 0", least=0,
              at_runtime=True, capacity=-1),
    Parameter("l1", float, 0.0, "Adds this times each kernel's sum of magnitudes to the loss",
              least=0, capacity=-1),
    Parameter("l2", float, 0.0, "Adds this times each kernel's sum of squares to the loss",
              least=0, capacity=-1),
    Parameter("label_smoothing", float, 0.0, "The share of each label spread over all classes",
              least=0, below=1, at_runtime=True, capacity=-1),
    Parameter("clip_value", float, None, "Clip each element of the gradient to this magnitude",
              above=0),
    Parameter("clip_norm", float, None, "Scale the whole gradient down to this norm, after that",
              above=0),
    Parameter("schedule", str, "constant", "How the rate changes",
              choices=("constant", "linear", "cosine", "power", "exponential", "piecewise",
                       "plateau", "1cycle")),
    Parameter("decay_epochs", float, None, "The schedule's time scale; unset, half of max_epochs",
              above=0, read_when=among("schedule", "power", "exponential", "piecewise")),
    Parameter("decay_factor", float, 0.1, "What decay_epochs multiply the rate by", above=0,
              below=1, read_when=among("schedule", "exponential", "piecewise")),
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
    per_layer(Parameter("units", int, 128, "Units in each hidden dense layer", least=1,
                         layers=("dense_layers",), capacity=1)),
    Parameter("taper", float, 1.0, "Each dense layer's units, as a multiple of the one before",
              above=0, read_when=tapers("units", "dense_layers"), capacity=1),
    Parameter("initializer", str, "glorot_uniform", "How kernels start",
              choices=("glorot_uniform", "glorot_normal", "he_uniform", "he_normal",
                       "lecun_uniform", "lecun_normal", "orthogonal")),
    Parameter("batch_norm", bool, False, "Batch normalisation in each hidden layer"),
    Parameter("batch_norm_position", str, "before", "Its side of the activation",
              choices=("before", "after"), read_when=is_set("batch_norm")),
    Parameter("input_batch_norm", bool, False, "Batch normalisation of the input"),
)
# fmt: on

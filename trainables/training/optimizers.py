"""Optimizers by name, and a Muon that handles convolution kernels."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import keras
from keras import ops

from trainables.errors import InputError
from trainables.fast_path.optimizer_internals import TwoRates, adam_slots, unwrapped, variable_index
from trainables.models.parameters import Values
from trainables.training.schedules import Schedule


class Muon(keras.optimizers.Adam):
    """Orthogonalised momentum for hidden kernels, and Adam for the head and the biases.

    Keras's own Muon sends every convolution kernel to AdamW, because it is not 2-D.
    `renormalise` resets each kernel's norm at every step, which suits kernels that feed batch
    norm. Only weight decay lowers the norm that they are reset to.
    """

    def __init__(self, renormalise: bool, **adam: Any) -> None:
        super().__init__(**adam)
        self.momentum = self.add_variable((), dtype="float32", name="muon_momentum")
        self.scale = self.add_variable((), dtype="float32", name="muon_scale")
        self.renormalise = renormalise

    def build(self, variables: Sequence[keras.Variable]) -> None:
        if self.built:
            return
        super().build(variables)
        hidden = [v for v in variables if len(v.shape) >= 2][:-1]
        self.kernel_momentums = {
            variable_index(self, v): self.add_variable_from_reference(v, "muon") for v in hidden
        }

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        average = self.kernel_momentums.get(variable_index(self, variable))
        if average is None:
            super().update_step(gradient, variable, learning_rate)
            return
        momentum, scale = map(ops.convert_to_tensor, (self.momentum, self.scale))
        velocity = momentum * average + gradient
        self.assign(average, velocity)
        outputs = variable.shape[-1]
        nesterov = ops.reshape(gradient + momentum * velocity, (-1, outputs))
        step = ops.reshape(orthogonalised(nesterov), variable.shape)
        kernel = ops.convert_to_tensor(variable)
        rate = ops.cast(learning_rate, kernel.dtype)
        if self.renormalise:
            kernel = kernel * (math.sqrt(outputs) / _norm(kernel))
            if self.weight_decay is not None:
                kernel = kernel * self._left_by_decay(variable, rate, rate * scale)
        self.assign(variable, kernel - rate * scale * step)

    def _left_by_decay(self, variable: Any, rate: Any, step_size: Any) -> Any:
        """The share of a kernel's norm that weight decay has left, which renormalising must keep.

        Decay multiplies the squared share by (1 - rate * decay)^2, and a step adds step_size^2.
        Renormalising divides it by 1 + step_size^2, as it would without decay. So the share
        settles where decay and steps balance, as an ordinary kernel's norm does.
        """
        # Adam's slots are idle for this kernel. A new variable would not fit older checkpoints.
        _, slot = adam_slots(self, variable)
        lost, decay = ops.convert_to_tensor(slot), rate * ops.convert_to_tensor(self.weight_decay)
        lost = (lost + (1 - lost) * decay * (2 - decay)) / (1 + ops.square(step_size))
        self.assign(slot, lost)
        return ops.sqrt(ops.maximum(1 - lost, 0))


_KINDS = {
    "sgd": keras.optimizers.SGD,
    "adam": keras.optimizers.Adam,
    "adamw": keras.optimizers.AdamW,
    "rmsprop": keras.optimizers.RMSprop,
    "muon": Muon,
}


class _ClipsValuesFirst(keras.optimizers.Optimizer):
    """Keras clips either by value or by norm. This clips by value, and leaves it the norm."""

    def __init__(self, clipvalue: float, **options: Any) -> None:
        super().__init__(**options)
        self._largest = clipvalue

    def apply(self, grads: Sequence[Any], trainable_variables: Any = None) -> None:
        # A LossScaleOptimizer has unscaled the gradients before it calls this.
        clipped = [ops.clip(gradient, -self._largest, self._largest) for gradient in grads]
        super().apply(clipped, trainable_variables)


@cache
def _extended(kind: type, extension: type) -> type:
    return type(kind.__name__, (extension, kind), {})


def _norm(x: Any) -> Any:
    return ops.sqrt(ops.sum(ops.square(x))) + 1e-7


def orthogonalised(matrix: Any) -> Any:
    """Three Newton-Schulz steps, which bring the larger singular values near 1."""
    tall = matrix.shape[0] > matrix.shape[1]
    x = ops.transpose(matrix) if tall else matrix  # so that the Gram matrix is the small one
    x = x / _norm(x)
    for _ in range(3):
        gram = x @ ops.transpose(x)
        x = 3.4445 * x + (-4.7750 * gram + 2.0315 * (gram @ gram)) @ x
    return ops.transpose(x) if tall else x


def build(
    values: Values,
    schedule: Schedule,
    renormalise: bool,
    backbone: Sequence[keras.Variable] = (),
    frozen_steps: int = 0,
) -> keras.optimizers.Optimizer:
    """Runtime parameters are held in variables, which `set_runtime_parameters` fills.

    The `backbone`'s variables have a rate of their own, which is 0 for the `frozen_steps`.
    """
    name, momentum = values["optimizer"], values["momentum"]
    options: dict[str, Any] = {
        "learning_rate": schedule,
        "clipvalue": values["clip_value"],
        "global_clipnorm": values["clip_norm"],
    }
    if name in ("sgd", "rmsprop"):
        nesterov = name == "sgd" and values["nesterov"]
        options["momentum"] = (0.9 if nesterov else 0.0) if momentum is None else momentum
        options |= {"nesterov": True} if nesterov else {}
    elif name == "muon":
        options["renormalise"] = renormalise
    kind: type = _KINDS[name]
    if values["clip_value"] and values["clip_norm"]:
        kind = _extended(kind, _ClipsValuesFirst)
    if backbone:
        kind = _extended(kind, TwoRates)
        options |= {"slow": backbone, "waiting_steps": frozen_steps}
    optimizer = kind(**options)
    optimizer.peak = schedule.peak = optimizer.add_variable((), dtype="float32", name="peak")
    if values["weight_decay"] or name == "adamw":
        optimizer.weight_decay = optimizer.add_variable((), dtype="float32", name="decay")
    # Decay would wear away what a backbone has learned.
    optimizer.exclude_from_weight_decay(list(backbone), ["bias", "beta", "gamma"])
    return optimizer


def set_runtime_parameters(optimizer: keras.optimizers.Optimizer, values: Values) -> None:
    optimizer = unwrapped(optimizer)
    optimizer.peak.assign(values["learning_rate"])
    if optimizer.weight_decay is not None:
        decay = values["weight_decay"]
        optimizer.weight_decay.assign(0.004 if decay is None else decay)
    if isinstance(optimizer, TwoRates):
        optimizer.share.assign(values["backbone_rate"])
    if isinstance(optimizer, Muon):
        optimizer.momentum.assign(0.7 if values["momentum"] is None else values["momentum"])
        optimizer.scale.assign(values["muon_scale"])


def rate_of(optimizer: keras.optimizers.Optimizer) -> keras.Variable:
    """The variable that scales the learning rate, in one of ours or in a builder's."""
    rate = getattr(unwrapped(optimizer), "peak", unwrapped(optimizer).learning_rate)
    if not isinstance(rate, keras.Variable):
        raise InputError("the model's optimizer has a schedule, so its rate cannot be changed")
    return rate

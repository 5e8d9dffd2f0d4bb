"""Optimizers by name, and a Muon that handles convolution kernels."""

import math
from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from trainables import schedules
from trainables.parameters import Values

_STOCK = {
    "sgd": keras.optimizers.SGD,
    "adam": keras.optimizers.Adam,
    "adamw": keras.optimizers.AdamW,
    "rmsprop": keras.optimizers.RMSprop,
}


class Muon(keras.optimizers.Adam):
    """Orthogonalised momentum for hidden kernels, and Adam for the head and the biases.

    Keras's own Muon sends every convolution kernel to AdamW, because it is not 2-D.
    `renormalise` holds each kernel's norm fixed, which suits kernels that feed batch norm.
    """

    def __init__(self, momentum: float, scale: float, renormalise: bool, **adam: Any) -> None:
        super().__init__(**adam)
        self.momentum = momentum
        self.scale = scale
        self.renormalise = renormalise

    def build(self, variables: Sequence[keras.Variable]) -> None:
        if self.built:
            return
        super().build(variables)
        hidden = [v for v in variables if len(v.shape) >= 2][:-1]
        self.kernel_momentums = {
            self._get_variable_index(v): self.add_variable_from_reference(v, "muon") for v in hidden
        }

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        average = self.kernel_momentums.get(self._get_variable_index(variable))
        if average is None:
            super().update_step(gradient, variable, learning_rate)
            return
        velocity = self.momentum * average + gradient
        self.assign(average, velocity)
        outputs = variable.shape[-1]
        nesterov = ops.reshape(gradient + self.momentum * velocity, (-1, outputs))
        step = ops.reshape(orthogonalised(nesterov), variable.shape)
        kernel = ops.convert_to_tensor(variable)
        if self.renormalise:
            kernel = kernel * (math.sqrt(outputs) / _norm(kernel))
        self.assign(variable, kernel - ops.cast(learning_rate, kernel.dtype) * self.scale * step)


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


def build(values: Values, total_steps: int, renormalise: bool) -> keras.optimizers.Optimizer:
    name, momentum = values["optimizer"], values["momentum"]
    options = {"learning_rate": schedules.learning_rate(values, total_steps)}
    if values["weight_decay"] is not None:
        options["weight_decay"] = values["weight_decay"]
    if name == "muon":
        optimizer = Muon(
            0.7 if momentum is None else momentum, values["muon_scale"], renormalise, **options
        )
    else:
        if momentum is not None and name in ("sgd", "rmsprop"):
            options["momentum"] = momentum
        optimizer = _STOCK[name](**options)
    optimizer.exclude_from_weight_decay(var_names=["bias", "beta", "gamma"])
    return optimizer

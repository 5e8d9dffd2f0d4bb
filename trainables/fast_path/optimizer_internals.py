"""What the fused Adam and our Muon need of Keras's optimizers, some of it private to Keras."""

from typing import Any

import keras


def unwrapped(optimizer: keras.optimizers.Optimizer) -> keras.optimizers.Optimizer:
    """Under float16, Keras puts it in a LossScaleOptimizer."""
    return getattr(optimizer, "inner_optimizer", optimizer)


def is_plain_adam(optimizer: keras.optimizers.Optimizer | None) -> bool:
    """Whether it updates a variable as Keras's Adam does, which a user's subclass may not."""
    kind = type(optimizer)
    is_known = kind.__module__.startswith(("keras.", "trainables."))
    return is_known and getattr(kind, "update_step", None) is keras.optimizers.Adam.update_step


def adam_slots(optimizer: keras.optimizers.Adam, variable: Any) -> tuple[Any, Any]:
    """A variable's two moments."""
    index = variable_index(optimizer, variable)
    return optimizer._momentums[index], optimizer._velocities[index]


def variable_index(optimizer: keras.optimizers.Optimizer, variable: Any) -> int:
    return int(optimizer._get_variable_index(variable))

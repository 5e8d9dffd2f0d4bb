"""What the fused Adam and our Muon need to know of Keras's optimizers."""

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
    """Private to Keras: a variable's two moments."""
    index = optimizer._get_variable_index(variable)
    return optimizer._momentums[index], optimizer._velocities[index]

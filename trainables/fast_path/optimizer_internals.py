"""What the fused Adam and our optimizers need of Keras's own, some of it private to Keras."""

from collections.abc import Sequence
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


class TwoRates(keras.optimizers.Optimizer):
    """The `slow` variables get a `share` of the learning rate, and none for the first steps."""

    def __init__(self, slow: Sequence[keras.Variable], waiting_steps: int, **options: Any) -> None:
        super().__init__(**options)
        self.share = self.add_variable((), dtype="float32", name="share")
        self._slow_keys, self._waiting_steps = frozenset(map(self._var_key, slow)), waiting_steps

    def _backend_update_step(self, grads: Any, variables: Any, learning_rate: Any) -> None:
        has_begun = keras.ops.cast(self.iterations >= self._waiting_steps, "float32")
        slow_rate = keras.ops.multiply(learning_rate, has_begun * self.share)
        for is_slow, rate in ((False, learning_rate), (True, slow_rate)):
            pairs = zip(grads, variables, strict=True)
            chosen = [(g, v) for g, v in pairs if (self._var_key(v) in self._slow_keys) == is_slow]
            super()._backend_update_step([g for g, _ in chosen], [v for _, v in chosen], rate)

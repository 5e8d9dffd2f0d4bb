"""Learning-rate schedules. Each is a function of the optimizer's step, so a pause costs nothing."""

from collections.abc import Callable
from typing import Any

import keras
from keras import ops
from keras.optimizers import schedules

from trainables.models.parameters import Values


class Schedule(schedules.LearningRateSchedule):
    """A peak, times a warm-up, times a decay that begins when the warm-up ends."""

    peak: keras.Variable | float

    def __init__(self, values: Values, steps_per_epoch: int, max_epochs: int) -> None:
        total, self.peak = steps_per_epoch * max_epochs, values["learning_rate"]
        self._warmup = 0 if values["schedule"] == "1cycle" else round(values["warmup"] * total)
        span = steps_per_epoch * (values["decay_epochs"] or max_epochs / 2)
        self._decay = _decay(values, max(1, total - self._warmup), span)

    def __call__(self, step: Any) -> Any:
        step = ops.cast(step, "float32")
        rate = ops.multiply(self.peak, self._decay(ops.maximum(step - self._warmup, 0)))
        return rate * ops.minimum((step + 1) / (self._warmup + 1), 1.0) if self._warmup else rate


def _decay(values: Values, steps: int, span: float) -> Callable[[Any], Any]:
    factor = values["decay_factor"]
    decays: dict[str, Callable[[Any], Any]] = {
        "linear": schedules.PolynomialDecay(1.0, steps, end_learning_rate=0.0),
        "cosine": schedules.CosineDecay(1.0, steps),
        "power": schedules.InverseTimeDecay(1.0, span, 1.0),
        "exponential": schedules.ExponentialDecay(1.0, span, factor),
        "piecewise": schedules.ExponentialDecay(1.0, span, factor, staircase=True),
        "1cycle": lambda step: _one_cycle(step / steps),
    }
    return decays.get(values["schedule"], lambda step: 1.0)


def _one_cycle(done: Any) -> Any:
    """From a tenth up to the peak and back by 90% of the steps, then down to 0."""
    cycle = 1 - 2 * ops.abs(done - 0.45)
    return ops.where(done < 0.9, cycle, ops.maximum(1 - done, 0))

"""Learning-rate schedules. Each is a function of the optimizer's step, so a pause costs nothing."""

import math
from typing import Any

import keras
from keras import ops

from trainables.parameters import Values


class WarmupThenDecay(keras.optimizers.schedules.LearningRateSchedule):
    def __init__(self, peak: float, decay: str, warmup_steps: int, total_steps: int) -> None:
        self.peak = peak
        self.decay = decay
        self.warmup_steps = warmup_steps
        self.total_steps = total_steps

    def __call__(self, step: Any) -> Any:
        step = ops.cast(step, "float32")
        rise = ops.minimum((step + 1) / (self.warmup_steps + 1), 1.0)
        falling_steps = max(1, self.total_steps - self.warmup_steps)
        done = ops.clip((step - self.warmup_steps) / falling_steps, 0.0, 1.0)
        if self.decay == "linear":
            return self.peak * rise * (1 - done)
        if self.decay == "cosine":
            return self.peak * rise * (1 + ops.cos(math.pi * done)) / 2
        return self.peak * rise

    def get_config(self) -> dict[str, Any]:
        return dict(vars(self))


def learning_rate(values: Values, total_steps: int) -> WarmupThenDecay | float:
    peak: float = values["learning_rate"]
    if values["schedule"] == "constant" and not values["warmup"]:
        return peak
    warmup_steps = round(values["warmup"] * total_steps)
    return WarmupThenDecay(peak, values["schedule"], warmup_steps, total_steps)

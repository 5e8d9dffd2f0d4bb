"""What the simulator searches: a space, and a learning curve for each of its points."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Curve:
    """Time is counted in the problem's mean epochs."""

    losses: NDArray[np.float64]  # NaN once it has diverged
    seconds: NDArray[np.float64] | None = None  # for each epoch; None if they all take one unit

    def cost(self, epoch: int) -> float:
        """The time that an epoch takes, counted from 0."""
        return 1.0 if self.seconds is None else float(self.seconds[epoch])

    @property
    def startup(self) -> float:
        """What building and compiling added to its first epoch. Resuming pays that again."""
        if self.seconds is None or len(self.seconds) < 2:
            return 0.0
        return max(0.0, float(self.seconds[0] - np.median(self.seconds[1:])))


Trainer = Callable[[Mapping[str, Any]], Curve]


class Problem(Protocol):
    name: str
    epochs: int
    numbers: list[str]  # the parameters that run from 0 to 1
    choices: dict[str, int]  # the others, and how many values each has

    def trainer(self, seed: int) -> Trainer:
        """Gives each point of one search its curve."""

"""What training a trial further is expected to add to the best score, for each second spent.

This is optimal stopping, solved backwards from the last stop. A forecast moves by a normal step
at each stop, and the trial is given up there if the rest would pay less than the going rate.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cluster.search.forecasting.scales import Floats

# The forecasts that are tabulated, less the best score. They are finest near 0.
_LEADS = np.sinh(np.linspace(np.arcsinh(-8), np.arcsinh(2), 48))
_WIDTHS = np.gradient(_LEADS)


@dataclass(frozen=True)
class Prospect:
    lead: float  # its last forecast, less the best score so far
    spreads: Floats  # how far each stop that is still to come may move that forecast
    seconds: Floats  # that it takes to reach each of them from the one before

    @cached_property
    def _later_moves(self) -> list[Floats]:
        return [_chances(_LEADS, spread) for spread in self.spreads[1:]]

    def payoff(self, going_rate: float) -> float:
        """It is above `going_rate` just when the trial pays more than that."""
        improvement, seconds = np.maximum(_LEADS, 0), np.zeros(len(_LEADS))
        for chances, cost in zip(self._later_moves[::-1], self.seconds[:0:-1], strict=True):
            improvement, seconds = chances @ improvement, chances @ seconds + cost
            goes_on = improvement > going_rate * seconds
            improvement, seconds = improvement * goes_on, seconds * goes_on
        (chances,) = _chances(np.clip([self.lead], _LEADS[0], _LEADS[-1]), self.spreads[0])
        return float(chances @ improvement / (chances @ seconds + self.seconds[0]))

    def rate(self) -> float:
        """The payoff of trying such trials one after another (Dinkelbach's iteration)."""
        rate = 0.0
        for _ in range(5):
            rate = self.payoff(rate)
        return rate


def _chances(leads: Floats, spread: float) -> Floats:
    """From each lead (a row), the chance of moving to each tabulated one."""
    exponents = -0.5 * ((leads[:, None] - _LEADS) / spread) ** 2
    # The floor keeps clear of subnormal numbers, which are slow.
    density = np.exp(np.maximum(exponents - exponents.max(axis=1, keepdims=True), -60)) * _WIDTHS
    return np.asarray(density / density.sum(axis=1, keepdims=True))

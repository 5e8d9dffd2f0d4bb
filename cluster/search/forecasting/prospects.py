"""Joins forecasts and costs: the prospects of each trial, and of a new one."""

import statistics
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from cluster.search.forecasting.costs import Costs
from cluster.search.forecasting.curves import Curve
from cluster.search.forecasting.outlook import Outlook
from cluster.search.forecasting.payoff import Prospect
from cluster.search.forecasting.scales import Floats

_LATEST = slice(-30, None)  # a new trial is taken to be like these


class Prospects:
    def __init__(self, curves: Mapping[int, Curve], stops: Sequence[int]) -> None:
        """`curves` are by trial number, in order."""
        self.curves, self._stops = curves, stops
        self.costs = Costs(list(curves.values()))
        self._rows = {number: row for row, number in enumerate(curves)}
        self._epochs: Floats = np.diff(stops, prepend=0).astype(float)
        self._outlooks: dict[int, Outlook] = {}
        outlook = self._outlook(len(stops) - 1)
        hopes = (outlook.ends - outlook.best) / outlook.spreads
        # Each forecast's distance above the best score so far, in standard deviations.
        self.hopes: dict[int, float] = dict(zip(curves, hopes.tolist(), strict=True))

    def most_hopeful_first(self, numbers: Iterable[int]) -> list[int]:
        return sorted(numbers, key=lambda number: -self.hopes[number])

    def of_trial(self, number: int, is_paused: bool, seconds_left: float) -> Prospect:
        curve = self.curves[number]
        seconds = self._epochs[len(curve.gains) :] * self.costs.pace(curve)
        seconds[0] += self.costs.pause if is_paused else 0
        seconds = _within(seconds, seconds_left)
        outlook = self._outlook(len(curve.gains) + len(seconds) - 1)
        return Prospect(*outlook.of_trial(self._rows[number]), seconds)

    def of_new_trial(self, seconds_left: float) -> Prospect:
        latest = list(self.curves.values())[_LATEST]
        seconds = self._epochs * statistics.geometric_mean(map(self.costs.pace, latest))
        seconds[0] += self.costs.start
        seconds = _within(seconds, seconds_left)
        return Prospect(*self._outlook(len(seconds) - 1).of_new_trial(_LATEST), seconds)

    def _outlook(self, last: int) -> Outlook:
        if last not in self._outlooks:
            self._outlooks[last] = Outlook(list(self.curves.values()), self._stops, last)
        return self._outlooks[last]


def _within(seconds: Floats, seconds_left: float) -> Floats:
    """Under a time limit, a trial ends at the last stop that it can reach, or else its next."""
    return seconds[: max(1, int(np.sum(seconds.cumsum() <= seconds_left)))]

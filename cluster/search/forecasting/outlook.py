"""Forecasts where each trial would end, from where others ended that had passed the same stop.

Each stop has a Bayesian linear regression:

    end - score = a + b * score + c * last rise + the parameters' effects + noise

If its scores tell nothing, `b` comes out near -1, and a lead there is forecast to vanish. The last
stop is fitted first, so that a trial which has not ended can count with its forecast.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from cluster.search.forecasting.curves import Curve
from cluster.search.forecasting.scales import Floats, parameter_effects, scaled_scores

_PRIOR_SPREADS = np.array([5.0, 1.5, 1.0])  # of a, b and c, as multiples of the noise
# Before any evidence, by a share t of the epochs a forecast moves with a variance of 0.36 * t**0.7.
_PRIOR_VARIANCE, _PRIOR_POWER, _PRIOR_TRIALS = 0.36, 0.7, 3  # and that is worth three trials
_LEAST_SPREAD = 0.02


class Outlook:
    """Arrays have a row for each curve, and a column for each stop. Scores are `scaled_scores`."""

    def __init__(self, curves: Sequence[Curve], stops: Sequence[int], last: int) -> None:
        """The trials are taken to end at `stops[last]`."""
        known = np.arange(len(stops)) < np.array([[len(curve.gains)] for curve in curves])
        scores = np.zeros(known.shape)
        scores[known] = scaled_scores(np.concatenate([curve.gains for curve in curves]))
        self.best = float(scores[known].max())
        self._known, self._scores = known[:, : last + 1], scores[:, : last + 1]
        self._latest = self._known.sum(axis=1) - 1
        done = np.array(stops[: last + 1]) / stops[last]
        self._weights = done[self._latest]  # a forecast is the less evidence, the earlier it is
        self._shares = np.diff(done**_PRIOR_POWER, prepend=0)
        self._effects = parameter_effects([curve.settings for curve in curves])

        self._forecasts = self._scores.copy()  # as they stood at each stop
        self.ends = self._scores[:, last].copy()  # the latest forecast, or else the result
        self._moves = np.zeros(last + 1)  # the variance of a forecast's move at each stop
        # For each trial, from its latest stop on. These add the regression's own uncertainty.
        self._variances = np.zeros(self._known.shape)
        self._variances_from_first = np.zeros(self._known.shape)
        for stop in reversed(range(last)):
            variances = self._fit(stop)
            is_here = self._latest == stop
            self.ends[is_here] = self._forecasts[is_here, stop]
            self._variances[is_here, stop + 1 :] = variances[is_here]
            self._variances_from_first[:, stop + 1 :] = variances

    def of_trial(self, row: int) -> tuple[float, Floats]:
        """Its forecast's lead over the best score, and how far each later stop may move that."""
        variances = self._variances[row, self._latest[row] + 1 :]
        return self.ends[row] - self.best, np.sqrt(variances) + _LEAST_SPREAD

    def of_new_trial(self, rows: slice) -> tuple[float, Floats]:
        """The same, for one that starts as these did."""
        first, variances = self._forecasts[rows, 0], self._variances_from_first[rows].mean(axis=0)
        variances[0] = first.var()
        return first.mean() - self.best, np.sqrt(variances) + _LEAST_SPREAD

    @property
    def spreads(self) -> Floats:
        """The standard deviation of each trial's end."""
        return np.asarray(np.sqrt(self._variances.sum(axis=1)) + _LEAST_SPREAD)

    def _fit(self, stop: int) -> Floats:
        """Makes this stop's forecasts, and returns the variances of their later moves."""
        went_on, prior = self._known[:, stop + 1], _PRIOR_VARIANCE * self._shares[stop + 1]
        score, later = self._scores[:, stop], slice(stop + 1, None)
        if not went_on.any():
            self._moves[stop + 1] = 3 * prior  # not even the mean rise is known
            return np.tile(self._moves[later], (len(score), 1))
        rise = (score - self._scores[:, max(0, stop - 1)]) * self._known[:, stop]
        # A trial that is rising fast is less predictable than one that has stalled.
        noise = 1 + 2 * rise / (rise[went_on].mean() + 0.05)
        noise = (noise / noise[went_on].mean()) ** 2
        x = np.column_stack([score, rise, self._effects])
        x = np.column_stack(
            [np.ones(len(x)), x - np.average(x[went_on], 0, self._weights[went_on])]
        )
        weights = (self._weights / noise)[went_on]
        to_come, doubt = _regression(x, went_on, (self.ends - score)[went_on], weights)
        self._forecasts[:, stop] += np.maximum(0, to_come)  # a best score cannot fall

        moves = (self._forecasts[:, stop + 1] - self._forecasts[:, stop])[went_on]
        squares = _PRIOR_TRIALS * prior + (moves**2 / noise[went_on]).sum()
        self._moves[stop + 1] = squares / (_PRIOR_TRIALS + len(moves) - 1)
        variances = np.tile(self._moves[later], (len(score), 1))
        variances[:, 0] *= noise
        # Only more training shows whether the regression is wrong, and the next stop shows little.
        shares = self._shares[later] / self._shares[later].sum()
        return np.asarray(variances + np.outer(doubt * self._moves.sum(), shares))


def _regression(
    x: Floats, seen: NDArray[np.bool], y: Floats, weights: Floats
) -> tuple[Floats, Floats]:
    """For each row of x, the posterior mean, and its variance as a multiple of the noise's."""
    precisions = np.ones(x.shape[1])
    precisions[: len(_PRIOR_SPREADS)] = _PRIOR_SPREADS**-2
    weighted = x[seen].T * weights
    covariance = np.linalg.inv(weighted @ x[seen] + np.diag(precisions))
    return x @ (covariance @ weighted @ y), ((x @ covariance) * x).sum(axis=1)

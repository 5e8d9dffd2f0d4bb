"""The seconds that an epoch, a new trial and a pause cost, as the study's own trials show."""

import statistics
from collections.abc import Sequence

from cluster.search.forecasting.curves import Curve


class Costs:
    def __init__(self, curves: Sequence[Curve]) -> None:
        timed = [(curve, curve.pace) for curve in curves if curve.pace]
        shares = [pace / curve.first_seconds for curve, pace in timed]
        starts = [curve.first_seconds - pace for curve, pace in timed]
        pauses = [seconds - pace for curve, pace in timed for seconds in curve.resumed_seconds]
        self._share_of_first = statistics.median(shares or [1])
        self.start: float = max(0, statistics.median(starts or [0]))
        self.pause: float = max(0, statistics.fmean(pauses or [self.start]))

    def pace(self, curve: Curve) -> float:
        """The seconds of each further epoch."""
        return curve.pace or min(
            [curve.first_seconds * self._share_of_first, *curve.resumed_seconds]
        )

"""The trials that a forecast learns from. They are few, so it costs the same in any study."""

import heapq
from collections import deque
from collections.abc import Iterable, Mapping, Sequence

from cluster.search.forecasting.curves import Curve
from cluster.store.ranking import Ranking
from cluster.store.records import Trial

_LATEST_STARTED, _LATEST_AT_A_STOP, _BEST = 100, 40, 10


class Sample:
    """The latest trials to reach each stop, and the best."""

    def __init__(self, stops: Sequence[int]) -> None:
        self._stops = stops
        self._curves: dict[int, Curve] = {}
        self._latest = [deque[int](maxlen=_LATEST_AT_A_STOP) for _ in stops]
        self._latest[0] = deque(maxlen=_LATEST_STARTED)
        self._best: list[int] = []

    def update(self, trial: Trial, ranking: Ranking) -> bool:
        """Whether it has reached another stop, or has lost its score."""
        number = trial.number
        before, curve = self._curves.pop(number, None), Curve.of(trial, ranking, self._stops)
        if curve is None:
            return before is not None
        self._curves[number] = curve
        new_stops = range(len(before.gains) if before else 0, len(curve.gains))
        for stop in new_stops:
            self._latest[stop].append(number)
        contenders = self.curves([*self._best, number])
        self._best = heapq.nlargest(_BEST, contenders, key=lambda n: contenders[n].gains[-1])
        return bool(new_stops)

    def numbers(self) -> set[int]:
        return set(self._best).union(*self._latest)

    def curves(self, numbers: Iterable[int]) -> Mapping[int, Curve]:
        return {n: self._curves[n] for n in sorted(set(numbers)) if n in self._curves}

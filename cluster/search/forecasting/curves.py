"""What a forecast needs of a trial's record: a few scores, its times and its parameters."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise, starmap
from typing import Self

from cluster.store.ranking import Ranking
from cluster.store.records import Trial

_OVERHEAD = 0.01  # seconds that an epoch's record leaves out. It makes very short epochs alike


@dataclass(frozen=True)
class Curve:
    gains: list[float]  # the best so far, at each stop that it has reached
    first_seconds: float  # of its first epoch, which builds and compiles the model too
    pace: float | None  # the seconds of an ordinary epoch, once it has had one
    resumed_seconds: list[float]  # of each epoch that followed a pause
    settings: dict[str, float]  # its parameters. One that is no number is named `name=value`

    @classmethod
    def of(cls, trial: Trial, ranking: Ranking, stops: Sequence[int]) -> Self | None:
        """`stops` are some epochs, and end with `max_epochs`. None if it has no score at any."""
        gains = ranking.gains(trial)
        is_final = trial.status == "completed"  # if it ended early, that score stands
        reached = [min(stop, len(gains)) for stop in stops if is_final or stop <= len(gains)]
        first_score = next((gain for gain in gains if gain > -math.inf), None)
        if first_score is None or not reached:
            return None
        best = list(accumulate(gains, max, initial=first_score))
        ordinary, resumed = [], []
        for before, epoch in pairwise(trial.epochs):
            if epoch.attempt == before.attempt:
                ordinary.append(epoch.seconds + _OVERHEAD)
            else:
                resumed.append(epoch.seconds + _OVERHEAD)
        return cls(
            gains=[best[epoch] for epoch in reached],
            first_seconds=trial.epochs[0].seconds + _OVERHEAD,
            pace=statistics.median(ordinary) if ordinary else None,
            resumed_seconds=resumed,
            settings=dict(starmap(_as_number, trial.params.items())),
        )


def _as_number(name: str, value: object) -> tuple[str, float]:
    return (name, value) if isinstance(value, int | float) else (f"{name}={value}", 1)

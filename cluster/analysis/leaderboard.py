"""The leaderboard."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from cluster.store.ranking import Ranking
from cluster.store.records import Trial, TrialStatus


@dataclass(frozen=True)
class Result:
    trial: int
    status: TrialStatus
    params: dict[str, Any]
    epochs: int
    best_epoch: int | None
    score: float | None
    spread: float | None  # the score's standard deviation over repeats and folds
    history: list[dict[str, float | None]]
    reason: str | None

    @classmethod
    def of(cls, trial: Trial, ranking: Ranking) -> Result:
        return cls(
            trial=trial.number,
            status=trial.status,
            params=trial.params,
            epochs=len(trial.epochs),
            best_epoch=ranking.best_epoch(trial),
            score=ranking.score(trial),
            spread=ranking.spread(trial),
            history=[epoch.metrics for epoch in trial.epochs],
            reason=trial.reason,
        )


def leaderboard(trials: Iterable[Trial], ranking: Ranking) -> list[Result]:
    return [Result.of(trial, ranking) for trial in ranking.best_first(trials)]

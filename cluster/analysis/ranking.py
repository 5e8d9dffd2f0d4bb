"""The leaderboard."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from cluster.config.schema import Objective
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
    def of(cls, trial: Trial, objective: Objective) -> "Result":
        return cls(
            trial=trial.number,
            status=trial.status,
            params=trial.params,
            epochs=len(trial.epochs),
            best_epoch=trial.best_epoch(objective),
            score=trial.score(objective),
            spread=trial.spread(objective),
            history=[epoch.metrics for epoch in trial.epochs],
            reason=trial.reason,
        )


def ranked(trials: Iterable[Trial], objective: Objective) -> list[Trial]:
    return sorted(trials, key=lambda trial: trial.standing(objective))


def leaderboard(trials: Iterable[Trial], objective: Objective) -> list[Result]:
    return [Result.of(trial, objective) for trial in ranked(trials, objective)]

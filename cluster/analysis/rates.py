"""Reads a suggestion off the learning-rate range test."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from cluster.errors import StudyError


@dataclass(frozen=True)
class RateTest:
    name: str  # the parameter that sets the rate
    params: dict[str, Any]  # the others, as tested
    rates: list[float]
    losses: list[float]  # smoothed
    suggested: float
    range: tuple[float, float]

    @classmethod
    def of(cls, params: dict[str, Any], steps: list[tuple[float, float]]) -> RateTest:
        if len(steps) < 10:
            raise StudyError("the loss diverged at once, at a rate near 0; check the model's loss")
        rates, raw = np.array(steps).T
        radius = max(2, len(raw) // 40)
        window = 2 * radius + 1  # of the moving average
        padded = np.pad(raw, radius, mode="edge")
        losses = np.convolve(padded, np.ones(window), "valid") / window
        start = raw[: max(5, len(raw) // 10)]
        fall = start.mean() - losses.min()
        if fall < 4 * start.std() / np.sqrt(window) or fall < 0.02 * start.mean():
            raise StudyError("the loss fell at no rate; check the labels, or try more --steps")
        # The bottom is often a long valley. Its near end is as fast as is safe, and a tenth of that
        # is the usual choice.
        bottom = rates[np.argmax(losses <= losses.min() + 0.05 * fall)]
        name = rate_name(params)
        return cls(
            name=name or "learning_rate",
            params={key: value for key, value in params.items() if key != name},
            rates=rates.tolist(),
            losses=losses.tolist(),
            suggested=_rounded(bottom / 10),
            range=(_rounded(bottom / 100), _rounded(bottom)),
        )


def rate_name(names: Iterable[str]) -> str | None:
    """The parameter that sets the learning rate, going by its name."""
    return next((n for n in names if re.search("(^|_)(lr|learning_?rate)$", n.lower())), None)


def _rounded(rate: float) -> float:
    return float(f"{rate:.1e}")

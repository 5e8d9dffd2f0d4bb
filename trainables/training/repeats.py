"""One trial trained several times over, in step, so that any scheduler can judge the mean."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from trainables.errors import FitEndedError
from trainables.protocol import Trainable


def seed_of(study_seed: int, repeat: int) -> int:
    """Hashed, so that a study's second repeat is not the first of the study with the next seed."""
    mixed = np.random.SeedSequence([study_seed, repeat]).generate_state(1)[0]
    return int(mixed) % 2**31 if repeat else study_seed


def places(checkpoint: Path, count: int) -> list[Path]:
    """Where each training keeps its files."""
    return [checkpoint / str(n) for n in range(1, count + 1)] if count > 1 else [checkpoint]


class Repeats:
    def __init__(self, members: Sequence[Trainable]) -> None:
        self._members = members

    def train_epoch(self, epoch: int) -> list[Mapping[str, float]] | None:
        """A training whose own `fit` has ended keeps its last metrics. None once all have."""
        each, has_trained = [], False
        for member in self._members:
            try:
                each.append(member.train_epoch(epoch))
                has_trained = True
            except FitEndedError as ended:
                each.append(ended.last_metrics)
        return each if has_trained else None

    def should_stop(self) -> bool:
        return all(
            hasattr(member, "should_stop") and member.should_stop() for member in self._members
        )

    def save(self, directory: Path) -> None:
        for member, place in zip(self._members, places(directory, len(self._members)), strict=True):
            place.mkdir(exist_ok=True)
            member.save(place)

    def load(self, directory: Path) -> None:
        for member, place in zip(self._members, places(directory, len(self._members)), strict=True):
            member.load(place)

"""What the dispatcher wants written to the store. Each trial's must be written in order."""

from dataclasses import dataclass
from typing import Any

from cluster.store.records import Trial


@dataclass(frozen=True)
class AddTrial:
    trial: Trial


@dataclass(frozen=True)
class UpdateTrial:
    """Take the trial from its worker and set these fields, unless it has ended by itself."""

    before: Trial  # as the dispatcher knew it
    fields: dict[str, Any]

    def apply(self, trial: Trial) -> Trial:
        return trial if trial.ended else trial.but(worker=None, **self.fields)


@dataclass(frozen=True)
class RetireTrials:
    """These have ended for good, so they need checkpoints only while they are among the best."""

    numbers: list[int]


@dataclass(frozen=True)
class AbortRun:
    """These have all failed alike. Mark them to be retried, and end the run."""

    numbers: list[int]
    message: str


Change = AddTrial | UpdateTrial | RetireTrials | AbortRun

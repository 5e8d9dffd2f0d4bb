"""A trial as its file holds it. Old epochs are filed apart, so that an epoch's cost stays flat."""

import secrets
from collections.abc import Sequence
from typing import Any, Self

from cluster.store.records import Epoch, Record, Trial

EPOCHS_PER_FILE = 16
ATTEMPT_NAME_LENGTH = 20  # as in 000001-000002-a1b2c3


class EarlierEpochs(Record):
    epochs: list[Epoch]
    earlier_file: str | None  # holds the epochs before these


class Head(Trial):
    """`epochs` has only the latest. Workers and the coordinator also send these to each other."""

    attempt: str = ""  # whose file it is
    earlier_count: int = 0
    earlier_file: str | None = None

    @classmethod
    def of(
        cls, trial: Trial, attempt: str, earlier_count: int = 0, earlier_file: str | None = None
    ) -> Self:
        fields: dict[str, Any] = vars(trial) | {"epochs": trial.epochs[earlier_count:]}
        fields["attempt"] = attempt
        return cls.model_construct(**fields, earlier_count=earlier_count, earlier_file=earlier_file)

    def whole(self, known: Sequence[Epoch]) -> Trial:
        """`known` begins with the earlier epochs."""
        fields = {name: getattr(self, name) for name in Trial.model_fields}
        fields["epochs"] = [*known[: self.earlier_count], *self.epochs]
        return Trial.model_construct(**fields)


def attempt_name(run: int, count: int) -> str:
    """Names sort by run, then by count. The random part keeps racing writers apart."""
    return f"{run:06}-{count:06}-{secrets.token_hex(3)}"


def count_of(attempt: str) -> int:
    return int(attempt.split("-")[1])

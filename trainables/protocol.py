"""What the runner asks of anything that it trains."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from trainables.data.splits import SearchData


@dataclass(frozen=True)
class TrialContext:
    seed: int
    max_epochs: int
    data: SearchData | None


class Trainable(Protocol):
    """One trial's training. It may also define `should_stop() -> bool` to finish early."""

    def __init__(self, params: Mapping[str, Any], context: TrialContext) -> None: ...

    def train_epoch(self, epoch: int) -> Mapping[str, float]:
        """Train epoch number `epoch`, counted from 1, and return its metrics."""

    def save(self, directory: Path) -> None: ...

    def load(self, directory: Path) -> None: ...

"""A cheap trainable that notes each epoch it starts, for the chaos and scale scripts."""

import errno
import json
import os
import signal
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

CARD_FAULTS = ("crash", "raise", "full disk")


def bad_card_file(folder: Path, card: str) -> Path:
    """While it holds one of `CARD_FAULTS`, every epoch on this card meets that."""
    return folder / f"bad-{card}"


def _meet_the_cards_fault(folder: Path) -> None:
    file = bad_card_file(folder, os.environ.get("CUDA_VISIBLE_DEVICES", ""))
    match file.exists() and file.read_text():
        case "crash":
            os.kill(os.getpid(), signal.SIGKILL)
        case "raise":
            raise RuntimeError("an uncorrectable ECC error was encountered")
        case "full disk":
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


class Ledgered:
    """Its score builds on its saved state, so a wrong resume shows in the curve."""

    def __init__(self, params: Mapping[str, Any], context: Any) -> None:
        self.x: float = params["x"]
        self.seconds: float = params["seconds"]
        self.busy: bool = params.get("busy", False)
        self.total = 0.0

    def train_epoch(self, epoch: int) -> dict[str, float]:
        with Path(os.environ["LEDGER"]).open("a") as ledger:
            ledger.write(f"{time.time()} {os.getpid()} {self.x!r} {epoch}\n")
        _meet_the_cards_fault(Path(os.environ["LEDGER"]).parent)
        end = time.monotonic() + self.seconds
        while (left := end - time.monotonic()) > 0:
            time.sleep(0 if self.busy else left)
        self.total += self.x
        return {"val_accuracy": self.total}

    def save(self, directory: Path) -> None:
        (directory / "total").write_text(repr(self.total))

    def load(self, directory: Path) -> None:
        self.total = float((directory / "total").read_text())


def write_study(folder: Path, seconds: float, **keys: Any) -> list[str]:
    """Write a config for this trainable, and return the command that runs it."""
    space = {"x": {"min": 0.0, "max": 1.0}, "seconds": seconds}
    config = {"name": "study", "storage": str(folder), "trainable": f"{__file__}:Ledgered"}
    (folder / "config.yaml").write_text(json.dumps(config | {"space": space} | keys))
    (folder / "ledger").touch()
    os.environ["LEDGER"] = str(folder / "ledger")
    return [sys.executable, "-m", "tunefleet", "run", str(folder / "config.yaml")]

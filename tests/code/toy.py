"""A cheap trainable. Its score builds on its saved state, so a wrong resume shows in the curve."""

import os
import signal
import socket
import time
from pathlib import Path


class Toy:
    def __init__(self, params, context):
        self.x, self.fault = params["x"], params.get("fault")
        self.seconds = params.get("seconds", 0)
        self.total = 0.0

    def train_epoch(self, epoch):
        folder = Path(os.environ["TOY_FOLDER"])
        with (folder / "ledger").open("a") as ledger:
            where = f"{socket.gethostname()}/{os.environ.get('CUDA_VISIBLE_DEVICES')}"
            ledger.write(f"{os.getpid()}@{where} {self.x!r} {self.fault} {epoch}\n")
        print("chatter from the trainable")
        if (bad := folder / f"bad-{os.environ.get('CUDA_VISIBLE_DEVICES')}").exists():
            exec(bad.read_text())  # this card's fault
        time.sleep(self.seconds)
        if (folder / "broken").exists():
            raise RuntimeError((folder / "broken").read_text())
        if self.fault == "spoil" or "TOY_SPOILED" in os.environ:
            os.environ["TOY_SPOILED"] = "yes"
            raise RuntimeError("an illegal memory access was encountered")
        if epoch == 2 and self.fault == "raise":
            raise ValueError("as planned")
        if epoch == 2 and self.fault == "memory":
            raise MemoryError
        if epoch == 2 and self.fault == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        if epoch == 2 and self.fault == "hang":
            time.sleep(600)
        self.total += self.x
        diverged = epoch == 2 and self.fault == "nan"
        return {"val_accuracy": self.total, "loss": float("nan") if diverged else 1 / epoch}

    def save(self, directory):
        (directory / "total").write_text(repr(self.total))

    def load(self, directory):
        self.total = float((directory / "total").read_text())

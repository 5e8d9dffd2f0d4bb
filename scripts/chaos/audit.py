"""Checks a study's store against what it held before, and against the trainable's ledger."""

import math
from collections import Counter
from pathlib import Path

from cluster.errors import StudyError
from cluster.store.directory import Store
from cluster.store.records import Epoch, Trial

HARMS = (
    "epochs lost",
    "trials lost",
    "epochs trained again",
    "wrong curves",
    "hangs",
    "unreadable studies",
)


class Audit:
    def __init__(self, location: str, ledger: Path) -> None:
        self.counts: Counter[str] = Counter()
        self.frozen: set[int] = set()  # such a worker may wake to an epoch that another has done
        self._location, self._ledger = location, ledger
        self._committed: dict[tuple[float, int], Epoch] = {}
        self._lost: set[tuple[float, int]] = set()

    def look(self) -> list[Trial]:
        """Read the trials, and note any committed epoch that has since changed or vanished."""
        store = Store(self._location)
        try:
            run = store.last_run()
            trials = list(store.trials(run.since).values()) if run else []
        except StudyError:
            self.counts["unreadable studies"] += 1
            return []
        now = {(t.params["x"], n): epoch for t in trials for n, epoch in enumerate(t.epochs, 1)}
        self._lost |= {key for key, epoch in self._committed.items() if now.get(key) != epoch}
        self._committed = now | self._committed
        return trials

    def close(self, expected_trials: int) -> None:
        trials = self.look()
        sound = [trial for trial in trials if trial.status in ("completed", "stopped")]
        self.counts["trials lost"] = abs(expected_trials - len(sound))
        for trial in trials:
            if trial not in sound:
                print(f"trial {trial.number} is {trial.status}: {trial.reason}")
        self.counts["epochs lost"] = len(self._lost)
        self.counts["epochs"] = len(self._committed)
        for line in self._ledger.read_text().splitlines():
            began, pid, x, epoch = line.split()
            record = self._committed.get((float(x), int(epoch)))
            if record and float(began) > record.ended and int(pid) not in self.frozen:
                self.counts["epochs trained again"] += 1
            self.counts["epochs begun"] += 1
        for trial in trials:
            curve = [epoch.metrics["val_accuracy"] or 0 for epoch in trial.epochs]
            if not all(math.isclose(v, n * trial.params["x"]) for n, v in enumerate(curve, 1)):
                self.counts["wrong curves"] += 1

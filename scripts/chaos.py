"""Kills a study's processes at random moments, and counts what that costs."""

import itertools
import math
import random
import subprocess
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import click
import psutil

from cluster.errors import StudyError
from cluster.store.directory import Store
from cluster.store.records import Epoch, Trial
from scripts.ledger_trainable import write_study

_SCHEDULERS = ("none", "asha", "asha_promotion", "hyperband", "forecast")
_ROLES = {
    "ray": {"raylet": "raylet/raylet", "tuner": "ray_tune.tuner", "worker": "Trainable"},
    "keras_tuner": {"chief": "<chief>", "worker": "<worker>"},
}
_FAULTS = ("epochs lost", "epochs trained again", "wrong curves", "hangs", "unreadable studies")
_PATIENCE = 90  # seconds with no progress and no exit


class _Ordeal:
    """One study, run until it has taken its share of kills and then finished."""

    def __init__(self, folder: Path, backend: str, scheduler: str, dice: random.Random) -> None:
        self._folder, self._backend, self._dice = folder, backend, dice
        search = {"scheduler": scheduler, "sampler": dice.choice(["random", "sobol", "bayesian"])}
        self._command = write_study(
            folder, 0.02, backend=backend, search=search, resources={"workers": 2}
        )
        self._trials = 20
        self._committed: dict[tuple[float, int], Epoch] = {}
        self._lost: set[tuple[float, int]] = set()
        self.counts: Counter[str] = Counter()
        self.kills: Counter[str] = Counter()

    def run(self, kills: int) -> None:
        finished = False
        while not (finished and self.kills.total() >= kills) and not self.counts["hangs"]:
            self._trials += 40 * finished  # it ended before the kills did, so extend it
            command = [*self._command, f"--set=search.trials={self._trials}"]
            with (self._folder / "output").open("a") as output:
                driver = psutil.Popen(command, stdout=output, stderr=subprocess.STDOUT)
            fatal = False
            while not fatal and self.kills.total() < kills and self._await_moment(driver):
                fatal = self._kill_one(driver)
                self._audit()
            while self._await_epoch(driver):
                pass
            finished = driver.wait() == 0
            if not (finished or fatal or self.counts["hangs"]):
                raise SystemExit(f"a run failed:\n{(self._folder / 'output').read_text()[-2000:]}")
        trials = self._audit()
        self.counts["hangs"] += len(trials) != self._trials or not all(t.ended for t in trials)
        self.counts["epochs lost"] = len(self._lost)
        self.counts["epochs"] = len(self._committed)
        for line in (self._folder / "ledger").read_text().splitlines():
            began, _, x, epoch = line.split()
            record = self._committed.get((float(x), int(epoch)))
            self.counts["epochs trained again"] += bool(record and float(began) > record.ended)
            self.counts["epochs begun"] += 1
        for trial in trials:
            curve = [epoch.metrics["val_accuracy"] or 0 for epoch in trial.epochs]
            right = (math.isclose(v, n * trial.params["x"]) for n, v in enumerate(curve, 1))
            self.counts["wrong curves"] += trial.status == "failed" or not all(right)

    def _await_moment(self, driver: psutil.Popen) -> bool:
        """Mostly during training; one time in six, without waiting for it to begin."""
        if self._dice.random() < 1 / 6:
            time.sleep(self._dice.uniform(0, 4))
        elif self._await_epoch(driver):
            time.sleep(self._dice.uniform(0, 0.3))
        return driver.poll() is None

    def _await_epoch(self, driver: psutil.Popen) -> bool:
        ledger, deadline = self._folder / "ledger", time.monotonic() + _PATIENCE
        size = ledger.stat().st_size
        while driver.poll() is None and ledger.stat().st_size == size:
            if time.monotonic() > deadline:
                self.counts["hangs"] += 1
                driver.kill()
            time.sleep(0.01)
        return driver.poll() is None

    def _kill_one(self, driver: psutil.Popen) -> bool:
        """Whether the run may now end without finishing."""
        role = self._dice.choice(["driver", "worker", *_ROLES[self._backend]])
        with suppress(psutil.Error):
            family = [(p, f"<{p.name()}> {p.cmdline()}") for p in driver.children(recursive=True)]
            mark = _ROLES[self._backend].get(role)
            targets = [p for p, line in family if mark in line] if mark else [driver]
            if targets:
                self._dice.choice(targets).kill()
                self.kills[role] += 1
                return role != "worker"
        return False

    def _audit(self) -> list[Trial]:
        store = Store(str(self._folder / "study"))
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


@click.command(help=__doc__)
@click.option("--kills", default=100, show_default=True, help="Shared among the ten studies.")
@click.option("--seed", default=0, show_default=True)
def main(kills: int, seed: int) -> None:
    dice, counts, killed = random.Random(seed), Counter[str](), Counter[str]()
    studies = list(itertools.product(_ROLES, _SCHEDULERS))
    for backend, scheduler in studies:
        with tempfile.TemporaryDirectory() as folder:
            ordeal = _Ordeal(Path(folder), backend, scheduler, dice)
            ordeal.run(math.ceil(kills / len(studies)))
        click.echo(f"{backend}, {scheduler}: killed {dict(ordeal.kills)}; {dict(+ordeal.counts)}")
        counts, killed = counts + ordeal.counts, killed + ordeal.kills
    click.echo(f"{killed.total()} kills ({dict(killed)}) over {counts['epochs']} committed epochs")
    click.echo(f"{counts['epochs begun'] - counts['epochs']} epochs in flight were begun again")
    click.echo(", ".join(f"{counts[fault]} {fault}" for fault in _FAULTS))
    if any(counts[fault] for fault in _FAULTS):
        raise SystemExit(1)


if __name__ == "__main__":
    main()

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
_HANG_SECONDS = 90  # seconds with no progress and no exit


class _StudyUnderTest:
    """One study, run until it has taken its share of kills and then finished."""

    def __init__(self, folder: Path, backend: str, scheduler: str, rng: random.Random) -> None:
        self._folder, self._backend, self._rng = folder, backend, rng
        search = {"scheduler": scheduler, "sampler": rng.choice(["random", "sobol", "bayesian"])}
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
            if finished:  # it ended before the kills did, so extend it
                self._trials += 40
            command = [*self._command, f"--set=search.trials={self._trials}"]
            with (self._folder / "output").open("a") as output:
                driver = psutil.Popen(command, stdout=output, stderr=subprocess.STDOUT)
            fatal = False
            while not fatal and self.kills.total() < kills and self._await_next_kill(driver):
                fatal = self._kill_one(driver)
                self._audit()
            while self._await_epoch(driver):
                pass
            finished = driver.wait() == 0
            if not (finished or fatal or self.counts["hangs"]):
                raise SystemExit(f"a run failed:\n{(self._folder / 'output').read_text()[-2000:]}")
        trials = self._audit()
        if len(trials) != self._trials or not all(trial.ended for trial in trials):
            self.counts["hangs"] += 1
        self.counts["epochs lost"] = len(self._lost)
        self.counts["epochs"] = len(self._committed)
        for line in (self._folder / "ledger").read_text().splitlines():
            began, _, x, epoch = line.split()
            record = self._committed.get((float(x), int(epoch)))
            if record and float(began) > record.ended:
                self.counts["epochs trained again"] += 1
            self.counts["epochs begun"] += 1
        for trial in trials:
            curve = [epoch.metrics["val_accuracy"] or 0 for epoch in trial.epochs]
            right = (math.isclose(v, n * trial.params["x"]) for n, v in enumerate(curve, 1))
            if trial.status == "failed" or not all(right):
                self.counts["wrong curves"] += 1

    def _await_next_kill(self, driver: psutil.Popen) -> bool:
        """Wait for a random moment, five times in six during training. False if the run ended."""
        if self._rng.random() < 1 / 6:
            time.sleep(self._rng.uniform(0, 4))
        elif self._await_epoch(driver):
            time.sleep(self._rng.uniform(0, 0.3))
        return driver.poll() is None

    def _await_epoch(self, driver: psutil.Popen) -> bool:
        ledger, deadline = self._folder / "ledger", time.monotonic() + _HANG_SECONDS
        size = ledger.stat().st_size
        while driver.poll() is None and ledger.stat().st_size == size:
            if time.monotonic() > deadline:
                self.counts["hangs"] += 1
                driver.kill()
            time.sleep(0.01)
        return driver.poll() is None

    def _kill_one(self, driver: psutil.Popen) -> bool:
        """Kill a random process, and return whether that may end the run before it finishes."""
        role = self._rng.choice(["driver", "worker", *_ROLES[self._backend]])
        with suppress(psutil.Error):
            family = [(p, f"<{p.name()}> {p.cmdline()}") for p in driver.children(recursive=True)]
            mark = _ROLES[self._backend].get(role)
            targets = [p for p, line in family if mark in line] if mark else [driver]
            if targets:
                self._rng.choice(targets).kill()
                self.kills[role] += 1
                return role != "worker"
        return False

    def _audit(self) -> list[Trial]:
        """Read the trials, and note any committed epoch that has since changed or vanished."""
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
    rng, counts, killed = random.Random(seed), Counter[str](), Counter[str]()
    studies = list(itertools.product(_ROLES, _SCHEDULERS))
    for backend, scheduler in studies:
        with tempfile.TemporaryDirectory() as folder:
            study = _StudyUnderTest(Path(folder), backend, scheduler, rng)
            study.run(math.ceil(kills / len(studies)))
        click.echo(f"{backend}, {scheduler}: killed {dict(study.kills)}; {dict(+study.counts)}")
        counts, killed = counts + study.counts, killed + study.kills
    click.echo(f"{killed.total()} kills ({dict(killed)}) over {counts['epochs']} committed epochs")
    click.echo(f"{counts['epochs begun'] - counts['epochs']} epochs in flight were begun again")
    click.echo(", ".join(f"{counts[fault]} {fault}" for fault in _FAULTS))
    if any(counts[fault] for fault in _FAULTS):
        raise SystemExit(1)


if __name__ == "__main__":
    main()

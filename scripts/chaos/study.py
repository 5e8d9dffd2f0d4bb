"""Runs one study again and again, until it has taken its share of faults and then finished."""

import os
import random
import subprocess
import time
from collections import Counter
from pathlib import Path
from typing import Any

import psutil

from scripts.chaos.audit import Audit
from scripts.chaos.faults import WORKER_TIMEOUT, Faults
from scripts.ledger_trainable import write_study
from scripts.pretend_gpus import write_nvidia_smi
from scripts.slow_s3 import SlowS3
from trainables.locations import below

_HANG_SECONDS = 90  # with no progress and no exit
_CARDS = 3


class StudyUnderTest:
    def __init__(
        self,
        folder: Path,
        keys: dict[str, Any],
        s3: SlowS3 | None,
        has_cards: bool,
        rng: random.Random,
    ) -> None:
        self._folder, self._rng, self._trials = folder, rng, 20
        self._has_trained = False  # in this run
        self._env = {"CUDA_VISIBLE_DEVICES": ""}
        if has_cards:
            write_nvidia_smi(folder, _CARDS)
            cards = ",".join(map(str, range(_CARDS)))
            self._env = {"CUDA_VISIBLE_DEVICES": cards, "PATH": f"{folder}:{os.environ['PATH']}"}
        sampler = rng.choice(["random", "sobol", "bayesian"])
        keys["search"] |= {"sampler": sampler, "worker_timeout": WORKER_TIMEOUT}
        keys["resources"] = {"workers": _CARDS if has_cards else 2}
        keys["storage"] = s3.uri(folder.name) if s3 else str(folder)
        self._command = write_study(folder, 0.02, **keys)
        self._faults = Faults(folder, keys["backend"], s3, has_cards, rng)
        self.audit = Audit(below(keys["storage"], "study"), folder / "ledger")

    def run(self, faults: int, made: Counter[str]) -> None:
        """`made` counts the faults of all studies, by kind."""
        target, finished = made.total() + faults, False
        while not (finished and made.total() >= target) and not self.audit.counts["hangs"]:
            if finished:  # it ended before the faults did, so extend it
                self._trials += 40
            driver, may_fail = self._start(), False
            try:
                while not may_fail and made.total() < target and self._await_next_fault(driver):
                    may_fail = self._make_fault(driver, made)
                    self.audit.look()
                while self._await_epoch(driver):
                    pass
            finally:
                if driver.poll() is None:  # a terminal's Ctrl-C does not reach its session
                    driver.kill()
            finished = driver.wait() == 0
            if not (finished or may_fail or self.audit.counts["hangs"]):
                raise SystemExit(f"a run failed:\n{(self._folder / 'output').read_text()[-2000:]}")
        self.audit.close(self._trials)

    def _start(self) -> psutil.Popen:
        self._faults.mend()
        self._has_trained = False
        with (self._folder / "output").open("a") as output:
            return psutil.Popen(
                [*self._command, f"--set=search.trials={self._trials}"],
                stdout=output,
                stderr=subprocess.STDOUT,
                env=os.environ | self._env,
                start_new_session=True,
            )

    def _make_fault(self, driver: psutil.Popen, made: Counter[str]) -> bool:
        """The rarest kinds so far are the likeliest. Returns whether the run may now fail."""
        possible = self._faults.possible()
        kind = min(possible, key=lambda kind: made[kind] + self._rng.uniform(0, 3))
        if not (done := possible[kind](driver)):
            return False
        made[kind] += 1
        self.audit.frozen |= done.frozen
        # Only a study that is under way waits for its storage.
        return done.ends_the_run or (kind == "outage" and not self._has_trained)

    def _await_next_fault(self, driver: psutil.Popen) -> bool:
        """Wait for a random moment, five times in six during training. False if the run ended."""
        if self._rng.random() < 1 / 6:
            time.sleep(self._rng.uniform(0, 4))
        elif self._await_epoch(driver):
            self._has_trained = True
            time.sleep(self._rng.uniform(0, 0.3))
        return driver.poll() is None

    def _await_epoch(self, driver: psutil.Popen) -> bool:
        ledger, deadline = self._folder / "ledger", time.monotonic() + _HANG_SECONDS
        size = ledger.stat().st_size
        while driver.poll() is None and ledger.stat().st_size == size:
            if time.monotonic() > deadline:
                self.audit.counts["hangs"] += 1
                driver.kill()
                driver.wait()
            time.sleep(0.01)
        return driver.poll() is None

"""What can be done to a running study. Each fault returns what it has done, if anything."""

import os
import random
import re
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import psutil

from scripts.ledger_trainable import CARD_FAULTS, bad_card_file
from scripts.slow_s3 import SlowS3

WORKER_TIMEOUT = 5
_MARKS = {  # patterns for the name or the command line of a process with each role
    "ray": {"worker": "Trainable", "raylet": "raylet/raylet", "tuner": "ray_tune.tuner"},
    "keras_tuner": {"worker": "<worker>|worker:work", "chief": "<chief>"},
}


@dataclass(frozen=True)
class Done:
    ends_the_run: bool = False
    frozen: set[int] = field(default_factory=set)


@dataclass
class Faults:
    folder: Path
    backend: str
    s3: SlowS3 | None
    has_cards: bool
    rng: random.Random

    def possible(self) -> dict[str, Callable[[psutil.Popen], Done | None]]:
        found: dict[str, Callable[[psutil.Popen], Done | None]] = {
            "SIGKILL to the driver": partial(self._signal, "driver", signal.SIGKILL),
            "SIGTERM to the driver": partial(self._signal, "driver", signal.SIGTERM),
            "SIGTERM to a worker": partial(self._signal, "worker", signal.SIGTERM),
            "Ctrl-C": self._ctrl_c,
            "frozen machine": lambda driver: self._freeze([driver, *_family(driver)]),
            "frozen worker": lambda driver: self._freeze(self._pick(driver, "worker")),
        }
        for role in _MARKS[self.backend]:
            found[f"SIGKILL to a {role}"] = partial(self._signal, role, signal.SIGKILL)
        if self.s3:
            found["outage"] = partial(self._outage, self.s3, False)
            found["SIGKILL in an outage"] = partial(self._outage, self.s3, True)
        if self.has_cards:
            found["bad GPU"] = self._spoil_a_card
        return found

    def mend(self) -> None:
        bad_card_file(self.folder, "1").unlink(missing_ok=True)

    def _pick(self, driver: psutil.Popen, role: str) -> list[psutil.Process]:
        if role == "driver":
            return [driver]
        found = []
        for process in _family(driver):
            with suppress(psutil.Error):
                if re.search(_MARKS[self.backend][role], f"<{process.name()}> {process.cmdline()}"):
                    found.append(process)
        return self.rng.sample(found, min(1, len(found)))

    def _signal(self, role: str, number: int, driver: psutil.Popen) -> Done | None:
        for process in self._pick(driver, role):
            with suppress(psutil.Error):
                process.send_signal(number)
                return Done(ends_the_run=role != "worker")
        return None

    def _ctrl_c(self, driver: psutil.Popen) -> Done:
        os.killpg(driver.pid, signal.SIGINT)  # as a terminal does; the group is the driver's own
        return Done(ends_the_run=True)

    def _freeze(self, processes: list[psutil.Process]) -> Done | None:
        """About one freeze in three outlasts the workers' timeout."""
        for process in processes:
            with suppress(psutil.Error):
                process.suspend()
        try:
            time.sleep(self.rng.uniform(0, 1.5 * WORKER_TIMEOUT))
        finally:
            for process in processes:
                with suppress(psutil.Error):
                    process.resume()
        alone = {process.pid for process in processes} if len(processes) == 1 else set()
        return Done(frozen=alone) if processes else None

    def _outage(self, s3: SlowS3, kills: bool, driver: psutil.Popen) -> Done:
        s3.is_down = True
        time.sleep(self.rng.uniform(0, 2 if kills else 1.5 * WORKER_TIMEOUT))
        if kills:
            self._signal("driver", signal.SIGKILL, driver)
        s3.is_down = False
        return Done(ends_the_run=kills)

    def _spoil_a_card(self, driver: psutil.Popen) -> Done:
        """It stays bad until the run ends."""
        partial_file = self.folder / "bad.partial"
        partial_file.write_text(self.rng.choice(CARD_FAULTS))
        partial_file.replace(bad_card_file(self.folder, "1"))
        return Done()


def _family(driver: psutil.Popen) -> list[psutil.Process]:
    with suppress(psutil.Error):
        return list(driver.children(recursive=True))
    return []

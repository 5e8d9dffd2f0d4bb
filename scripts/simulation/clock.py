"""Virtual workers, on which an epoch takes about one unit of time."""

import heapq
import math
import random
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

_T = TypeVar("_T")


@dataclass
class ActiveTrial:
    """A trial on a worker, from when it starts or resumes until it pauses or ends."""

    trial: Any  # the tuner's own handle
    curve: NDArray[np.float64]
    epochs: int = 0  # finished so far


class Tuner(Protocol):
    def next_trial(self) -> ActiveTrial | None: ...

    def report(self, active: ActiveTrial, loss: float) -> bool:
        """An epoch has ended. Should the worker carry on?"""


@dataclass(frozen=True)
class Replay:
    best: NDArray[np.float64]  # the lowest loss seen, after each epoch's worth of work
    busy: float  # the share of the workers' time that went to training
    busy_early: float  # the same, until the last trial began


def replay(
    tuner: Tuner,
    workers: int,
    budget: int,
    pause: float,
    seed: int,
    epoch_seconds: float = math.inf,
) -> Replay:
    """Resuming a paused trial costs `pause` epochs, in both time and budget.

    Given an epoch's real length, workers also queue for the time that the tuner takes to decide.
    """
    jitter, best = random.Random(seed), np.full(budget, math.inf)
    running: list[tuple[float, float, int, ActiveTrial]] = []  # its epoch's end and length
    now = spent = trained = decided = early = 0.0

    def ask(question: Callable[..., _T], *arguments: Any) -> _T:
        nonlocal decided
        began, answer = time.process_time(), question(*arguments)
        decided = max(now, decided) + (time.process_time() - began) / epoch_seconds
        return answer

    def start(active: ActiveTrial, delay: float) -> None:
        length = jitter.uniform(0.9, 1.1)
        heapq.heappush(running, (decided + delay + length, length, id(active), active))

    def share() -> float:
        under_way = sum(max(0, now - (end - length)) for end, length, *_ in running)
        return (trained + under_way) / (workers * now or 1)

    while True:
        while len(running) < workers and (active := ask(tuner.next_trial)):
            start(active, delay := pause * (active.epochs > 0))
            spent += delay
            early = early if active.epochs else share()
        if not running or (spent := spent + 1) > budget:
            break
        now, length, _, active = heapq.heappop(running)
        trained += length
        loss, active.epochs = float(active.curve[active.epochs]), active.epochs + 1
        best[math.ceil(spent) - 1] = np.fmin(best[math.ceil(spent) - 1], loss)
        if ask(tuner.report, active, loss):
            start(active, 0)
    return Replay(np.minimum.accumulate(best), share(), early)

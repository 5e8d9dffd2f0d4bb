"""Virtual workers, whose unit of time is the mean epoch."""

import heapq
import math
import random
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from scripts.simulation.problem import Curve


@dataclass
class ActiveTrial:
    """A trial on a worker, from when it starts or resumes until it pauses or ends."""

    trial: Any  # the tuner's own handle
    curve: Curve
    epochs: int = 0  # finished so far
    seconds: float = 0  # that the latest of them took, with any resuming
    now: float = 0  # when it ended


class Tuner(Protocol):
    def next_trial(self) -> ActiveTrial | None: ...

    def report(self, active: ActiveTrial, loss: float) -> bool:
        """An epoch has ended. Should the worker carry on?"""


@dataclass(frozen=True)
class Replay:
    best: NDArray[np.float64]  # the lowest loss seen, after each unit of work
    busy: float  # the share of the workers' time that went to training
    busy_early: float  # the same, until the last trial began
    spent: float  # the work done in all
    thinking: list[float]  # the processor's seconds for each call of the tuner


@dataclass(frozen=True)
class Costs:
    """In seconds. By default an epoch is so long that nothing else counts."""

    epoch: float = math.inf
    request: float = 0  # to the storage
    call: float = 0  # the backend's own work on each call of the tuner


_FREE = Costs()
_REQUESTS = 2  # that a worker waits for, to commit an epoch or to fetch a checkpoint


def replay(
    tuner: Tuner, workers: int, budget: int, pause: float, seed: int, costs: Costs = _FREE
) -> Replay:
    """Resuming a paused trial costs time and budget: its start-up again, and at least `pause` of
    its epochs. With a `pause` of 0 it is free.

    Given real `costs`, workers also wait for the storage, and queue while the tuner decides.
    """
    jitter, best = random.Random(seed), np.full(budget, math.inf)
    running: list[tuple[float, float, int, ActiveTrial]] = []  # its epoch's end and length
    thinking: list[float] = []
    now = spent = trained = decided = early = 0.0
    storage = _REQUESTS * costs.request / costs.epoch

    def ask[T](question: Callable[..., T], *arguments: Any) -> T:
        nonlocal decided
        began, answer = time.process_time(), question(*arguments)
        thinking.append(time.process_time() - began)
        decided = max(now, decided) + (thinking[-1] + costs.call) / costs.epoch
        return answer

    def start(active: ActiveTrial, delay: float) -> None:
        length = active.curve.cost(active.epochs) * jitter.uniform(0.9, 1.1)
        active.seconds = delay + length
        end = decided + delay + length + storage * (2 if delay else 1)
        heapq.heappush(running, (end, length, id(active), active))

    def resuming(active: ActiveTrial) -> float:
        if not (pause and active.epochs):
            return 0
        return max(active.curve.startup, pause * active.curve.cost(active.epochs))

    def share() -> float:
        under_way = sum(max(0, now - (end - length)) for end, length, *_ in running)
        return (trained + under_way) / (workers * now or 1)

    while True:
        while len(running) < workers and (active := ask(tuner.next_trial)):
            start(active, delay := resuming(active))
            spent += delay
            early = early if active.epochs else share()
        if not running:
            break
        end, length, _, active = running[0]
        if spent + active.curve.cost(active.epochs) > budget:
            break
        heapq.heappop(running)
        now, trained, spent = end, trained + length, spent + active.curve.cost(active.epochs)
        loss = float(active.curve.losses[active.epochs])
        active.epochs, active.now = active.epochs + 1, now
        best[math.ceil(spent) - 1] = np.fmin(best[math.ceil(spent) - 1], loss)
        if ask(tuner.report, active, loss):
            start(active, 0)
    return Replay(np.minimum.accumulate(best), share(), early, spent, thinking)

"""Writes a study whose curves come from a formula, for tests and timings that need no training."""

import math
import random
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from cluster.config import loading
from cluster.config.space.conditions import Params, Space
from cluster.search.samplers.random import draw
from cluster.search.schedulers.halving import Stopping
from cluster.search.schedulers.scheduler import rung_epochs
from cluster.store.directory import Store
from cluster.store.ranking import Ranking
from cluster.store.records import DataSummary, Epoch, Findings, Heartbeat, Run, Trial
from trainables.data.images import DataShape

Curve = Callable[[Params, int], Mapping[str, float | None]]
SPACE = {
    "learning_rate": {"min": 1e-5, "max": 1e-1, "log": True},
    "width": {"min": 16, "max": 256},
    "dropout": {"min": 0.0, "max": 0.6},
}


def quality(params: Params) -> float:
    """Best in the middle of each range. The rate matters most, and dropout least."""
    offsets = (
        (math.log10(params["learning_rate"]) + 3) / 2,
        (params["width"] - 136) / 120,
        (params["dropout"] - 0.3) / 0.3,
    )
    return 0.95 - sum(w * abs(x) for w, x in zip((0.3, 0.15, 0.08), offsets, strict=True))


def metrics(held_out: float, gap: float = 0.03) -> dict[str, float | None]:
    seen = min(0.999, held_out + gap)
    losses = {"loss": -math.log(seen), "val_loss": -math.log(held_out)}
    return {**losses, "accuracy": seen, "val_accuracy": held_out}


def healthy(params: Params, epoch: int) -> dict[str, float | None]:
    return metrics(quality(params) * (1 - 0.4**epoch))


def write(
    storage: Path,
    curve: Curve = healthy,
    trials: int = 60,
    validation: int = 1_000_000,
    noise: float = 0,
    shares: Sequence[int] = (1,) * 10,
    independent: int | None = None,
    **keys: Any,
) -> str:
    """The classes' sizes are in proportion to `shares`."""
    plain = {"name": "s", "storage": storage, "model": "cnn", "data": {"dataset": "cifar10"}}
    config = loading.load(plain | {"space": SPACE} | keys, {"search.trials": trials})
    shape = DataShape((32, 32, 3), tuple(map(str, range(len(shares)))))
    data = DataSummary(
        fingerprint="0",
        shape=shape,
        train=sum(shares),
        validation=validation,
        test=0,
        class_counts=list(shares),
        validation_counts=[[validation * share // sum(shares) for share in shares]],
        independent_validation=independent,
    )
    run = Run(
        number=1,
        since=1,
        config=config,
        trials=trials,
        initial=[],
        findings=Findings(precision="float32"),
        source={},
        data=data if config.data else None,
        workers=4,
        gpus=0,
        started=1.7e9,
        host="host",
        pid=1,
        versions={},
    )
    store = Store(config.location)
    store.create()
    store.add_run(run, {})
    store.set_heartbeat(1, Heartbeat(seen=run.started, outcome="finished"))
    scheduler = Stopping(config.search)
    rungs = rung_epochs(config.search)
    clocks = [run.started] * run.workers  # when each worker is next free
    space, jitter = Space(config.space), random.Random(config.seed)
    for n in range(trials):
        drawn = {name: draw(config.seed, n, name, d) for name, d in space.domains.items()}
        params = space.choose(drawn.__getitem__)
        trial = Trial(number=n, cohort=n, params=params)
        worker = clocks.index(min(clocks))
        while not trial.ended:
            epoch = len(trial.epochs) + 1
            found = {k: v and v + jitter.gauss(0, noise) for k, v in curve(params, epoch).items()}
            clocks[worker] += 1.05
            when = {"seconds": 1, "ended": clocks[worker], "attempt": "000001-000001-000000"}
            record = Epoch.model_validate({"metrics": found, "worker": f"host:{worker}", **when})
            trial = trial.but(epochs=[*trial.epochs, record])
            gain = Ranking(config.objective).gain(trial, epoch)
            if None in found.values():
                trial = trial.but(status="diverged", reason=f"loss was not finite in epoch {epoch}")
            elif epoch == config.search.max_epochs:
                trial = trial.but(status="completed")
            elif epoch in rungs and not scheduler.report(n, rungs.index(epoch), gain)[0].continues:
                trial = trial.but(
                    status="stopped", reason=f"not among the best after epoch {epoch}"
                )
        store.add_trial(1, trial)
    return config.location

"""The product's own dispatcher, samplers and schedulers, with no store and no training."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import Any

from cluster.config import loading
from cluster.config.schema import MOST_TRIALS
from cluster.config.space.conditions import Space
from cluster.search.dispatcher import Dispatcher
from cluster.search.samplers.proposer import Proposer
from cluster.search.samplers.table import SAMPLERS
from cluster.search.schedulers.table import SCHEDULERS
from cluster.store.records import Epoch, Findings, Run, Trial
from scripts.simulation.clock import ActiveTrial
from scripts.simulation.problem import Curve, Problem


class Ours:
    def __init__(self, problem: Problem, seed: int, search: dict[str, Any]) -> None:
        space: dict[str, Any] = {name: {"min": 0.0, "max": 1.0} for name in problem.numbers}
        space |= {name: list(range(size)) for name, size in problem.choices.items()}
        keys = {"name": "replay", "trainable": "replay.py:Replay", "objective": "loss"}
        keys_of_search = {"search": search | {"max_epochs": problem.epochs}}
        config = loading.load({**keys, **keys_of_search, "space": space, "seed": seed}, {})
        run = Run.model_construct(
            number=1,
            since=1,
            config=config,
            trials=config.search.trials or MOST_TRIALS,
            initial=[],
            findings=Findings(precision="float32"),
        )
        proposer = Proposer(run, SAMPLERS[config.search.sampler](config, Space(config.space)))
        scheduler = SCHEDULERS[config.search.scheduler](config.search)
        self._now = 0.0
        self._dispatcher = Dispatcher(run, [], proposer, scheduler, clock=lambda: self._now)
        self._train = problem.trainer(seed)
        self._curves: dict[int, Curve] = {}
        self._starts: Counter[int] = Counter()

    @property
    def trials(self) -> Mapping[int, Trial]:
        return self._dispatcher.trials

    def next_trial(self) -> ActiveTrial | None:
        number = self._dispatcher.next_trial()
        self._dispatcher.changes.clear()  # there is no store to write them to
        if number is None:
            return None
        trial = self._dispatcher.trials[number]
        if number not in self._curves:
            self._curves[number] = self._train(trial.params)
        self._starts[number] += 1
        return ActiveTrial(number, self._curves[number], len(trial.epochs))

    def report(self, active: ActiveTrial, loss: float) -> bool:
        status = "completed" if active.epochs == len(active.curve.losses) else "running"
        if not math.isfinite(loss):
            status = "diverged"
        self._now = active.now
        epoch = Epoch(
            metrics={"loss": None if status == "diverged" else loss},
            seconds=active.seconds,
            ended=active.now,
            worker="",
            attempt=f"1-{self._starts[active.trial]}",
        )
        trial = self._dispatcher.trials[active.trial]
        trial = trial.but(epochs=[*trial.epochs, epoch], passed=active.epochs - 1, status=status)
        return self._dispatcher.report(trial)

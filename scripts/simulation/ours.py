"""The product's own dispatcher, samplers and schedulers, on a store that lives in memory."""

import math
from collections import defaultdict
from typing import Any

from cluster.config import loading
from cluster.config.schema import MOST_TRIALS
from cluster.config.space.conditions import Space
from cluster.search.dispatcher import Dispatcher
from cluster.search.schedulers.table import SCHEDULERS
from cluster.store.directory import Attempt, Store
from cluster.store.files import Files
from cluster.store.records import Epoch, Findings, Run
from scripts.simulation.clock import Stint
from scripts.simulation.tables import Rows, Table


class _Memory(Files):
    def __init__(self) -> None:
        super().__init__("memory")
        self._folders: dict[str, dict[str, bytes]] = defaultdict(dict)

    def read(self, name: str) -> bytes | None:
        folder, _, file = name.rpartition("/")
        return self._folders[folder].get(file)

    def write(self, name: str, content: bytes) -> None:
        folder, _, file = name.rpartition("/")
        self._folders[folder][file] = content

    def delete(self, name: str) -> None:
        """Only checkpoints are deleted, and there are none."""

    def names(self, folder: str) -> list[str]:
        return sorted(self._folders[folder])


class Ours:
    def __init__(self, table: Table, seed: int, search: dict[str, Any]) -> None:
        space: dict[str, Any] = {name: {"min": 0.0, "max": 1.0} for name in table.numbers}
        space |= {name: list(range(size)) for name, size in table.choices.items()}
        keys = {"name": "replay", "trainable": "replay.py:Replay", "objective": "loss"}
        keys_of_search = {"search": search | {"max_epochs": table.epochs}}
        config = loading.load({**keys, **keys_of_search, "space": space, "seed": seed}, {})
        run = Run.model_construct(
            number=1,
            since=1,
            config=config,
            trials=config.search.trials or MOST_TRIALS,
            initial=[],
            findings=Findings(precision="float32"),
        )
        self._store, self._rows = Store("memory"), Rows(table)
        self._store.files = _Memory()
        self._dispatcher = Dispatcher(
            self._store,
            run,
            SCHEDULERS[config.search.scheduler](config.search),
            Space(config.space),
        )
        self._curves: dict[int, Any] = {}

    def next_stint(self) -> Stint | None:
        if (number := self._dispatcher.next_trial()) is None:
            return None
        attempt = Attempt(self._store, 1, number)
        attempt.begin(lambda trial: trial.but(status="running", passed=len(trial.epochs)))
        if number not in self._curves:
            self._curves[number] = self._rows.curve_for(attempt.trial.params)
        return Stint(attempt, self._curves[number], len(attempt.trial.epochs))

    def report(self, stint: Stint, loss: float) -> bool:
        attempt, is_finite = stint.trial, math.isfinite(loss)
        metrics = {"loss": loss if is_finite else None}
        epoch = Epoch(metrics=metrics, seconds=1, ended=0, worker="", attempt=attempt.name)
        status = "completed" if stint.epochs == len(stint.curve) else "running"
        changes = {"epochs": [*attempt.trial.epochs, epoch], "passed": stint.epochs - 1}
        attempt.commit(attempt.trial.but(**changes, status=status if is_finite else "diverged"))
        return self._dispatcher.report(attempt.trial.number)

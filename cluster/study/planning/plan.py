"""Everything that can be checked before a cluster starts. Nothing here changes a study."""

import functools
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

from cluster import processes
from cluster.config import loading
from cluster.config.schema import DEFAULT_TRIALS, MOST_TRIALS, Config
from cluster.config.space import builtin
from cluster.config.space.conditions import Params, Space
from cluster.config.space.domains import Range
from cluster.config.space.grid import Grid, branches_of
from cluster.search.schedulers.estimate import expected_survivors
from cluster.search.schedulers.scheduler import rung_epochs
from cluster.store.directory import Store
from cluster.store.records import DataSummary, Findings, Run
from cluster.study.observer import Observer
from cluster.study.planning import changes, data_plan, machine, starting_points
from cluster.study.planning.launchers import Launcher
from cluster.worker.tasks.class_names import require_known_classes
from cluster.worker.tasks.table import task_of
from cluster.worker.tasks.task import Task
from trainables.credentials import without_login
from trainables.data.images import Progress
from trainables.errors import InputError
from trainables.hardware import thread_limits

ConfigSource = str | os.PathLike[str] | Mapping[str, Any]


@dataclass(frozen=True)
class Plan:
    config: Config
    space: Space
    trials: int
    initial: list[Params]
    source: dict[str, bytes]
    data: DataSummary | None
    findings: Findings
    shares: machine.Shares
    continues: Run | None  # the last run, if its trials still count

    @property
    def task(self) -> Task:
        return task_of(self.config)

    @property
    def rungs(self) -> list[int]:
        return rung_epochs(self.config.search)

    @property
    def epochs(self) -> int:
        """The number that all trials together may be expected to train."""
        return round(sum(expected_survivors(self.config.search, self.trials)))


@contextmanager
def reading(source: ConfigSource, overrides: Mapping[str, Any] | None) -> Iterator[Config]:
    """Gives the config, and puts its name on any error in the block."""
    if sys.platform == "win32":
        raise InputError("tunefleet does not run on Windows itself; run it under WSL 2")
    with builtin.errors_prefixed("config" if isinstance(source, Mapping) else str(source)):
        yield loading.load(source if isinstance(source, Mapping) else Path(source), overrides or {})


def check(
    config: ConfigSource,
    overrides: Mapping[str, Any] | None = None,
    observer: Observer | None = None,
) -> Plan:
    """Validate a config, its data and its code. A data set is not downloaded for this."""
    with reading(config, overrides) as loaded:
        return make_plan(loaded, Launcher(), observer or Observer(), download=False)


def make_plan(config: Config, launcher: Launcher, observer: Observer, download: bool) -> Plan:
    with builtin.errors_prefixed("storage"):
        store = Store(config.location)
        last = _last_run(store)
    task = task_of(config)
    # A study that goes on was accepted once, perhaps by an earlier tunefleet.
    is_new_space = not (last and last.config.space == config.space)
    if not task.declares_parameters:  # the whole space is known, so check it before any data
        _trial_cap(task, _space(task, {}, is_new_space), None)
    _, source = task.user_files()
    # Only before slow work, since a study that has finished needs no backend.
    warm_up = functools.cache(lambda: launcher.warm_up(config) if download else None)

    def working(label: str, done: int = 0, total: int = 0) -> None:
        warm_up()
        observer.working(label, done, total)

    fetches = download or task.checks_on_the_data
    data = data_plan.summary(config, last, working, fetches)
    if last:
        resolved = changes.with_findings(
            data_plan.with_objective(config, data, last), last.findings
        )
        if changes.differences(store, last, resolved, data, source):
            last = None
            data = data_plan.summary(config, None, working, fetches)
    config = data_plan.with_objective(config, data, last)
    task = task_of(config)
    shape = data.shape if data else None
    precision = launcher.precision(launcher.shares(config, shape))
    findings = _findings(task, last, data, precision, working)
    if findings.traits.objective_at_end and config.search.scheduler != "none":
        _require_no_scheduler(config, observer)
    config = changes.with_findings(config, findings)
    task = task_of(config)
    space = _space(task, findings.declared, is_new=last is None)
    if config.search.has_user_classes:
        _check_user_classes(config, findings)
    if data and task.is_keras_model and "cutout" not in findings.declared:
        builtin.require_cutout_fits(config.space, data.shape.image)
    if data and task.is_keras_model and "class_weight" not in findings.declared:
        require_known_classes(config.space, data.shape)
    trials = _trial_cap(task, space, findings)
    if last and last.config.search == config.search:
        trials = max(trials, last.trials)  # an earlier tunefleet's grid may have had more points
    shares = launcher.shares(config, shape, trials)  # few trials are spread over the GPUs
    if findings.array_bytes and not (config.resources.workers or launcher.is_remote):
        shares = shares.at_most(machine.memory_slots(findings.array_bytes))
    of_data = dict.fromkeys(data_plan.warnings(config, data))
    for message in [*of_data, *_warnings(config, trials), *findings.warnings]:
        observer.warn(message)
    initial = starting_points.given_points(config, space) + _warm_points(
        config, space, trials, last
    )
    return Plan(
        config, space, trials, initial, source, data, findings, shares.at_most(trials), last
    )


def _last_run(store: Store) -> Run | None:
    ours = ("lock", "study.json", "logs/worker-")
    if not store.exists() and not all(name.startswith(ours) for name in store.files.names("")):
        raise InputError(
            f"{store.files.location} holds other files; choose another name or storage"
        )
    if store.files.local:
        nearest = next(p for p in (store.files.local, *store.files.local.parents) if p.exists())
        if not nearest.is_dir():
            raise InputError(f"{nearest} is a file, not a folder")
    return store.last_run()


def _findings(
    task: Task, last: Run | None, data: DataSummary | None, best: str, progress: Progress
) -> Findings:
    config = task.config
    if last and (last.config.search.sampler == "grid") == (config.search.sampler == "grid"):
        return last.findings
    automatic = best if config.fast_path else "float32"
    precision: str = automatic if config.precision == "auto" else config.precision
    precision = last.findings.precision if last else precision
    if last and task.built_in:  # which keeps the backbones that it began with
        return last.findings
    if known := task.known_findings(precision, data):
        return known
    progress(task.checking or "", 0, 0)
    findings: Findings = processes.call(
        "cluster.worker.inspection:inspect_code",
        config,
        precision,
        last.findings if last else None,
        data,
        env=thread_limits(1) | {"CUDA_VISIBLE_DEVICES": ""},
        log=lambda line: None,
        keras=task.is_keras_model,
    )
    return findings


def _check_user_classes(config: Config, findings: Findings) -> None:
    target, env = "cluster.backends.user_classes:check", {"CUDA_VISIBLE_DEVICES": ""}
    processes.call(target, config, findings.declared, env=env, log=lambda line: None)


def _require_no_scheduler(config: Config, observer: Observer) -> None:
    why = "the objective is known only when fit returns, so no scheduler can judge a trial early"
    remedy = "add it to `logs` in a callback's on_epoch_end"
    if "scheduler" in config.search.model_fields_set:
        raise InputError(f"search.scheduler: {why}; set it to none, or {remedy}")
    observer.warn(f"{why}, and none is used; for a faster search, {remedy}")


def _space(task: Task, declared: Mapping[str, Any], is_new: bool) -> Space:
    task.require_known_parameters(declared)
    space = task.space(declared)
    if is_new:
        space.require_reachable()
    return space


def _trial_cap(task: Task, space: Space, findings: Findings | None) -> int:
    asked = task.config.search.trials
    if task.config.search.sampler == "grid":
        size = Grid(
            findings.branches if findings and findings.branches else branches_of(space)
        ).size
        if asked is None and size > MOST_TRIALS:
            raise InputError(
                f"space: the grid has {Decimal(size):.3g} points, over the limit of "
                f"{MOST_TRIALS:,}; set search.trials or use another sampler"
            )
        return min(asked or size, size)
    if not task.declares_parameters:
        with suppress(InputError):  # the space is continuous, or too branched to count
            return min(asked or DEFAULT_TRIALS, Grid(branches_of(space)).size)
    return asked or DEFAULT_TRIALS


def _warnings(config: Config, trials: int) -> Iterator[str]:
    if config.objective.metric.endswith("loss") and config.objective.mode == "max":
        yield f"objective: mode is max, so the highest {config.objective.metric} wins"
    if len(config.search.initial) > trials:
        yield f"search.initial: only the first {trials} fit in search.trials"
    for name, domain in config.space.items():
        if isinstance(domain, Range) and (shortfall := domain.unreached_bound()):
            yield f"space.{name}: {shortfall}"


def _warm_points(config: Config, space: Space, trials: int, last: Run | None) -> list[Params]:
    location = config.search.warm_start
    if location is None:
        return []
    # Chosen once, since the old study may be gone by now.
    if last and last.config.search.warm_start == without_login(location):
        return last.initial[len(last.config.search.initial) :]
    return starting_points.warm_points(location, space, trials)

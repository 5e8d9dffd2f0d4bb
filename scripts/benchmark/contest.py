"""Runs whole commands, ours and stock, on the same cores and data."""

import json
import os
import re
import statistics
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from cluster.store.directory import Store
from cluster.store.ranking import Ranking
from cluster.store.records import Trial
from scripts.measuring import Measurement, measure

ROOT = Path(__file__).parents[2]
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}

COUNT = click.IntRange(1)
pause_option = click.option(
    "--pause",
    type=click.FloatRange(0),
    default=0.1,
    show_default=True,
    help="The least that resuming a trial costs us, in epochs.",
)
first_seed_option = click.option("--first-seed", type=click.IntRange(0), default=0)
data_option = click.option(
    "--data",
    type=click.Path(exists=True, resolve_path=True),
    required=True,
    help="CIFAR-10 as Parquet files from Hugging Face.",
)


@dataclass(frozen=True)
class Entry:
    seconds: float
    gigabytes: float
    validation: float  # the mean over the trials
    test: float
    trials: str = ""  # how many of ours trained, and finished


def accuracy(name: str, output: str) -> float:
    """The last figure that a command printed as `NAME accuracy`."""
    return float(re.findall(rf"{name} accuracy: ([\d.]+)", output)[-1])


def run_stock(script: str, *arguments: str, env: Mapping[str, str] = NO_GPU) -> Measurement:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", f"scripts.stock.{script}", *arguments]
        return measure(command, Path(folder, "log"), {**os.environ, "PYTHONPATH": str(ROOT), **env})


def run_ours(
    config: Path, settings: Mapping[str, Any], env: Mapping[str, str] = NO_GPU
) -> tuple[Measurement, list[Trial], Ranking]:
    """Time `tunefleet run`. The cache is empty, so the time includes decoding, as stock's does."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "tunefleet", "run", str(config)]
        for key, value in {"storage": folder, "name": "study", **settings}.items():
            command.append(f"--set={key}={value if isinstance(value, str) else json.dumps(value)}")
        cache = {"TUNEFLEET_CACHE": f"{folder}/cache"}
        done = measure(command, Path(folder, "log"), {**os.environ, **env, **cache})
        store = Store(f"{folder}/study")
        run = store.require_run()
        return done, list(store.trials(run.since).values()), run.ranking


def stock(script: str, *arguments: str, env: Mapping[str, str] = NO_GPU) -> Entry:
    done = run_stock(script, *arguments, env=env)
    validation, test = (accuracy(name, done.output) for name in ("Mean validation", "Test"))
    return Entry(done.seconds, done.peak_bytes / 1e9, validation, test)


def ours(config: str | Path, settings: Mapping[str, Any], env: Mapping[str, str] = NO_GPU) -> Entry:
    """`config` is a shipped one's name, or a file."""
    file = config if isinstance(config, Path) else ROOT / f"configs/{config}.yaml"
    done, trials, ranking = run_ours(file, settings, env)
    begun = [trial for trial in trials if trial.epochs]
    validation = statistics.fmean(ranking.score(trial) or 0 for trial in begun)
    finished = sum(trial.status == "completed" for trial in begun)
    test, counts = accuracy("Test", done.output), f", {len(begun)} trials, {finished} finished"
    return Entry(done.seconds, done.peak_bytes / 1e9, validation, test, counts)


def spread(values: Sequence[float], form: str) -> str:
    """The median, and with several values, their range."""
    median = f"{statistics.median(values):{form}}"
    if len(values) == 1:
        return median
    return f"{median} ({min(values):{form}} to {max(values):{form}})"


def line(name: str, entries: Sequence[Entry]) -> str:
    return (
        f"{name}: {spread([e.seconds for e in entries], '.0f')} s, "
        f"mean validation {spread([e.validation for e in entries], '.1%')}, "
        f"test {spread([e.test for e in entries], '.2%')}, "
        f"{max(e.gigabytes for e in entries):.1f} GB"
        f"{entries[0].trials if len(entries) == 1 else ''}"
    )


def speedup(ours: Sequence[Entry], theirs: Sequence[Entry]) -> str:
    return spread([b.seconds / a.seconds for a, b in zip(ours, theirs, strict=True)], ".2f")

"""Whole searches of one builder: how soon do we reach the score that a stock search ends with?"""

import json
import os
import tempfile
import time
from collections import defaultdict
from typing import Any

import click
import numpy as np
from numpy.typing import NDArray

from scripts.benchmark import contest, same_work
from scripts.benchmark.contest import COUNT

_VALIDATION = 0.2
_CONFIG = contest.ROOT / "scripts/stock/wide_builder.yaml"


def _our_scores(settings: dict[str, Any]) -> list[tuple[float, float]]:
    """Each epoch's score, with the seconds from the command's start to that epoch's end."""
    began = time.time()
    _, trials, ranking = contest.run_ours(_CONFIG, settings)
    return [
        (epoch.ended - began, gain)
        for trial in trials
        for epoch, gain in zip(trial.epochs, ranking.gains(trial), strict=False)
    ]


def mean_best(runs: list[list[tuple[float, float]]]) -> NDArray[np.float64]:
    """The best score so far after each whole second, as a mean of the runs."""
    best = np.zeros((len(runs), int(max(at for run in runs for at, _ in run)) + 2))
    for row, run in zip(best, runs, strict=True):
        for at, score in run:
            row[int(at) + 1] = max(row[int(at) + 1], score)
    return np.asarray(np.maximum.accumulate(best, axis=1).mean(axis=0))


def verdict(ours: NDArray[np.float64], seconds: float, score: float) -> str:
    quarter = (
        f"after a quarter of its time we have {ours[min(int(seconds / 4), len(ours) - 1)]:.1%}"
    )
    if ours[-1] < score:
        return f"not reached in {len(ours) - 1} s, with {ours[-1]:.1%}; {quarter}"
    reached = int(np.argmax(ours >= score))
    return f"reached after {reached} s, which is {reached / seconds:.2f} of its time; {quarter}"


@click.command(help=__doc__)
@contest.data_option
@click.option("--images", type=COUNT, default=2500, show_default=True)
@click.option("--epochs", type=COUNT, default=9, show_default=True)
@click.option("--trials", type=COUNT, default=32, show_default=True, help="For Ray's ASHA.")
@click.option("--seeds", type=COUNT, default=3, show_default=True)
@click.option("--limit", default=0.5, show_default=True, help="Our share of stock's longer time.")
def main(data: str, images: int, epochs: int, trials: int, seeds: int, limit: float) -> None:
    stock: dict[str, list[tuple[float, float]]] = defaultdict(list)
    ours = []
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["TUNEFLEET_CACHE"] = f"{scratch}/cache"
        folder = same_work.subset(data, images, f"{scratch}/ours")
        for seed in range(seeds):
            alike = same_work.split_alike(folder, seed, f"{scratch}/stock", _VALIDATION)
            work = {"folder": alike, "seed": seed, "epochs": epochs, "validation": _VALIDATION}
            for script, extra in (("ray_asha", {"trials": trials}), ("keras_tuner_hyperband", {})):
                done = contest.run_stock(script, json.dumps(work | extra))
                score = contest.accuracy("Best validation", done.output)
                stock[script].append((done.seconds, score))
                click.echo(f"seed {seed}, {script}: {score:.1%} in {done.seconds:.0f} s")
            seconds = round(limit * max(runs[-1][0] for runs in stock.values()))
            settings = {"data.path": folder, "data.validation": _VALIDATION, "seed": seed}
            settings |= {"search.max_epochs": epochs, "search.time_limit": seconds}
            ours.append(_our_scores(settings))
            at, score = max(ours[-1], key=lambda scored: scored[1])
            click.echo(f"seed {seed}, tunefleet: {score:.1%} after {at:.0f} s of {seconds}")
    for script, runs in stock.items():
        mean_seconds, mean_score = np.mean(runs, axis=0)
        said = verdict(mean_best(ours), mean_seconds, mean_score)
        click.echo(f"{script} ends with {mean_score:.1%} in {mean_seconds:.0f} s: {said}")

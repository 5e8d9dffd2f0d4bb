"""Replays tables of recorded curves: how much less training do we need than the best peer?

Training is counted in seconds where a table has them, and else in epochs.
"""

import logging
import math
import statistics
from pathlib import Path
from typing import Any

import click
import numpy as np
from joblib import Parallel, delayed
from numpy.typing import NDArray

from cluster.config.schema import Search
from cluster.search.schedulers.table import SCHEDULERS
from scripts.benchmark.contest import COUNT, first_seed_option, pause_option
from scripts.simulation.clock import Replay, replay
from scripts.simulation.ours import Ours
from scripts.simulation.peers import PEERS
from scripts.simulation.problem import Problem
from scripts.simulation.tables import tables_in

_RESAMPLES = 200
_PAIRINGS = [f"{a}+{b}" for a in ("forest", "bayesian", "sobol", "random") for b in SCHEDULERS]


def _run(table: Problem, name: str, seed: int, workers: int, budget: int, pause: float) -> Replay:
    logging.disable(logging.WARNING)
    if name in PEERS:  # a peer pays nothing to resume a paused trial
        return replay(PEERS[name](table, seed), workers, budget, 0, seed)
    search = dict(zip(("sampler", "scheduler"), name.split("+"), strict=True))
    return replay(Ours(table, seed, search), workers, budget, pause, seed)


def saving(ours: NDArray[Any], peers: list[NDArray[Any]]) -> float:
    """How many times sooner our mean reaches the best peer's last mean than any peer's does."""
    means = [peer.mean(axis=0) for peer in peers]
    target = min(mean[-1] for mean in means)

    def epochs(mean: NDArray[Any]) -> float:
        return int((mean <= target).argmax()) + 1 if mean[-1] <= target else math.inf

    return min(map(epochs, means)) / epochs(ours.mean(axis=0))


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--seeds", type=click.IntRange(2), default=30, show_default=True)
@first_seed_option
@click.option("--workers", type=click.IntRange(1, 500), default=4, show_default=True)
@click.option("--trainings", type=COUNT, default=15, show_default=True, help="The peers' budget.")
@pause_option
@click.option("--every", type=COUNT, default=1, help="Count so many epochs as one.")
@click.option(
    "--ours", "pairings", type=click.Choice(_PAIRINGS), multiple=True, metavar="SAMPLER+SCHEDULER"
)
def main(
    folder: Path,
    seeds: int,
    first_seed: int,
    workers: int,
    trainings: int,
    pause: float,
    every: int,
    pairings: tuple[str, ...],
) -> None:
    pairings = pairings or (f"{Search().sampler}+{Search().scheduler}",)
    savings: dict[str, list[list[float]]] = {name: [] for name in pairings}
    random, pool = np.random.default_rng(0), Parallel(-1)
    for table in tables_in(folder, every):
        budget, curves = trainings * table.epochs, {}
        if budget < workers:
            raise click.UsageError(f"{budget} epochs cannot occupy {workers} workers")
        click.echo(table.name)
        for name in [*PEERS, *pairings]:
            allowed = budget if name in PEERS else round(budget * 1.25)  # so that a loss shows
            runs = pool(
                delayed(_run)(table, name, seed, workers, allowed, pause)
                for seed in range(first_seed, first_seed + seeds)
            )
            curves[name] = np.array([run.best for run in runs])
            last, busy = curves[name][:, budget - 1], statistics.fmean(run.busy for run in runs)
            error = last.std() / np.sqrt(seeds - 1)
            text = f"  {name}: loss {last.mean():.4f} ± {error:.4f}, {busy:.1%} busy"
            if name in pairings:
                draws = [np.arange(seeds), *random.integers(seeds, size=(_RESAMPLES, seeds))]
                found = [saving(curves[name][d], [curves[p][d] for p in PEERS]) for d in draws]
                savings[name].append(found)
                text += f", saving {_interval(np.array(found))}"
            click.echo(text)
    for name, tables in savings.items():
        means = np.prod(tables, axis=0) ** (1 / len(tables))
        click.echo(f"{name}: geometric mean saving {_interval(means)}")
    click.echo("Brackets hold 80% of resamples of the seeds.")
    click.echo("0.00 means that on some table we had not caught up after 1.25 times the budget.")


def _interval(values: NDArray[Any]) -> str:
    """The first value is the estimate, and the rest are its bootstrap resamples."""
    low, high = np.quantile(values[1:], [0.1, 0.9])
    return f"{values[0]:.2f} ({low:.2f} to {high:.2f})"

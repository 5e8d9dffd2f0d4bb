"""Replays tables of recorded curves: how many fewer epochs do we need than the best peer?"""

import logging
import statistics
from pathlib import Path
from typing import Any

import click
import numpy as np
from joblib import Parallel, delayed
from numpy.typing import NDArray

from cluster.config.schema import Search
from scripts.simulation.clock import Replay, replay
from scripts.simulation.ours import Ours
from scripts.simulation.peers import PEERS
from scripts.simulation.tables import Table, tables_in

_RESAMPLES = 200


def _run(table: Table, name: str, seed: int, workers: int, budget: int, pause: float) -> Replay:
    logging.disable(logging.WARNING)
    if name in PEERS:  # whose pauses are free
        return replay(PEERS[name](table, seed), workers, budget, 0, seed)
    search = dict(zip(("sampler", "scheduler"), name.split("+"), strict=True))
    return replay(Ours(table, seed, search), workers, budget, pause, seed)


def _saving(ours: NDArray[Any], peers: list[NDArray[Any]]) -> float:
    """The peers' budget, over the epochs at which our mean reaches the best peer's last mean."""
    reached = ours.mean(axis=0) <= min(peer[:, -1].mean() for peer in peers)
    return float(peers[0].shape[1] / (reached.argmax() + 1)) if reached.any() else 0.0


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--seeds", default=30, show_default=True)
@click.option("--workers", type=click.IntRange(1, 500), default=4, show_default=True)
@click.option("--trainings", default=15, show_default=True, help="The peers' budget.")
@click.option("--pause", default=0.1, show_default=True, help="What resuming costs us, in epochs.")
@click.option("--every", type=click.IntRange(1), default=1, help="Count so many epochs as one.")
@click.option("--ours", "pairings", multiple=True, metavar="SAMPLER+SCHEDULER")
def main(
    folder: Path,
    seeds: int,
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
        click.echo(table.name)
        for name in [*PEERS, *pairings]:
            allowed = budget if name in PEERS else round(budget * 1.25)  # so that a loss shows
            runs = pool(
                delayed(_run)(table, name, s, workers, allowed, pause) for s in range(seeds)
            )
            curves[name] = np.array([run.best for run in runs])
            last, busy = curves[name][:, budget - 1], statistics.fmean(run.busy for run in runs)
            error = last.std() / np.sqrt(max(1, seeds - 1))
            text = f"  {name}: loss {last.mean():.4f} ± {error:.4f}, {busy:.1%} busy"
            if name in pairings:
                draws = [np.arange(seeds), *random.integers(seeds, size=(_RESAMPLES, seeds))]
                found = [_saving(curves[name][d], [curves[p][d] for p in PEERS]) for d in draws]
                savings[name].append(found)
                text += f", saving {_interval(np.array(found))}"
            click.echo(text)
    for name, tables in savings.items():
        means = np.prod(tables, axis=0) ** (1 / len(tables))
        click.echo(f"{name}: geometric mean saving {_interval(means)}")
    click.echo("Brackets hold 80% of resamples of the seeds. A saving of 0.00 is one below 0.8.")


def _interval(values: NDArray[Any]) -> str:
    low, high = np.quantile(values[1:], [0.1, 0.9])
    return f"{values[0]:.2f} ({low:.2f} to {high:.2f})"

"""Replays made-up curves: is the default search as safe as random full trainings?

FORMULAS is a Python file. Each function in it, such as `cosine(a, b, t)`, gives the validation
error for parameters from 0 to 1, when a share `t` of the epochs is done.
"""

import math
from pathlib import Path

import click
import numpy as np
from joblib import Parallel, delayed

from scripts.benchmark.contest import COUNT, first_seed_option, pause_option
from scripts.simulation.clock import replay
from scripts.simulation.families import families_in
from scripts.simulation.ours import Ours
from scripts.simulation.peers import RandomFullTrainings

_RANDOM_SEARCHES = 10  # for each of ours, since they cost little


def compared(
    formulas: Path, epochs: int, index: int, seed: int, trials: int, workers: int, pause: float
) -> tuple[float, float, float]:
    """Our accuracy, that of random full trainings on the same epochs, and those as trainings."""
    family = families_in(formulas, epochs)[index]
    ours = replay(Ours(family, seed, {"trials": trials}), workers, 2 * trials * epochs, pause, seed)
    # On one worker, so that the budget cuts one training short at most.
    seeds = range(seed * _RANDOM_SEARCHES, (seed + 1) * _RANDOM_SEARCHES)
    theirs = [replay(RandomFullTrainings(family, s), 1, math.ceil(ours.spent), 0, s) for s in seeds]
    return 1 - ours.best[-1], 1 - float(np.mean([r.best[-1] for r in theirs])), ours.spent / epochs


@click.command(help=__doc__)
@click.argument("formulas", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--epochs", "lengths", type=COUNT, multiple=True, default=(9, 30), show_default=True)
@click.option("--trials", type=COUNT, default=32, show_default=True)
@click.option("--workers", type=click.IntRange(1, 500), default=4, show_default=True)
@click.option("--seeds", type=click.IntRange(2), default=40, show_default=True)
@first_seed_option
@pause_option
def main(
    formulas: Path,
    lengths: tuple[int, ...],
    trials: int,
    workers: int,
    seeds: int,
    first_seed: int,
    pause: float,
) -> None:
    pool = Parallel(-1)
    for epochs in lengths:
        for index, family in enumerate(families_in(formulas, epochs)):
            runs = pool(
                delayed(compared)(formulas, epochs, index, seed, trials, workers, pause)
                for seed in range(first_seed, first_seed + seeds)
            )
            ours, theirs, trainings = np.transpose(runs)
            points = 100 * (ours - theirs)
            click.echo(
                f"{family.name}: {ours.mean():.1%} against {theirs.mean():.1%}, "
                f"{points.mean():+.1f} ± {points.std() / np.sqrt(seeds - 1):.1f} points, "
                f"on the epochs of {trainings.mean():.0f} trainings"
            )

"""Replays whole studies on many virtual workers, to see how busy the default search keeps them."""

from pathlib import Path

import click
import numpy as np

from scripts.benchmark.contest import COUNT, pause_option, spread
from scripts.simulation.clock import Costs, replay
from scripts.simulation.ours import Ours
from scripts.simulation.tables import tables_in


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--workers", type=click.IntRange(1, 500), default=64, show_default=True)
@click.option("--trials", type=COUNT, default=2000, show_default=True)
@pause_option
@click.option(
    "--epoch-seconds",
    type=click.FloatRange(0, min_open=True),
    default=10.0,
    show_default=True,
    help="Against the other costs.",
)
@click.option("--request-seconds", default=0.025, show_default=True, help="To the storage.")
@click.option("--call-seconds", default=0.01, show_default=True, help="The backend's, for a call.")
def main(
    folder: Path,
    workers: int,
    trials: int,
    pause: float,
    epoch_seconds: float,
    request_seconds: float,
    call_seconds: float,
) -> None:
    if trials <= workers:
        raise click.UsageError("--trials must be above --workers")
    runs, costs = [], Costs(epoch_seconds, request_seconds, call_seconds)
    for table in tables_in(folder):
        ours, enough = Ours(table, 0, {"trials": trials}), 2 * trials * table.epochs
        runs.append(replay(ours, workers, enough, pause, 0, costs))
    click.echo(f"until the last trial begins: {spread([run.busy_early for run in runs], '.1%')}")
    click.echo(f"to the study's end: {spread([run.busy for run in runs], '.1%')}")
    # Most calls only note an epoch. The slowest are those that also choose a new trial.
    late = [1000 * np.array(run.thinking[-len(run.thinking) // 5 :]) for run in runs]
    click.echo(
        f"a decision in the last fifth: {spread([one.mean() for one in late], '.1f')} ms, "
        f"and {spread([np.quantile(one, 0.99) for one in late], '.1f')} ms at the 99th percentile"
    )

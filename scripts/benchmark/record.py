"""Saves a finished study's curves as a table, for `search` and `workers` to replay."""

import math
import statistics
from pathlib import Path

import click
import pyarrow as pa
import pyarrow.parquet as pq

from cluster.analysis.leaderboard import Result
from cluster.analysis.tables import parameter_columns
from cluster.store.directory import Store
from cluster.store.ranking import Ranking
from cluster.store.records import Trial
from trainables.errors import InputError


def table_of(trials: list[Trial], ranking: Ranking) -> pa.Table:
    """A column for each parameter that varies, `seconds`, and `curve`, in which lower is better."""
    if not any(trial.has_score for trial in trials):
        raise InputError("no trial has a score")
    epochs, objective = max(len(trial.epochs) for trial in trials), ranking.objective
    typical = statistics.median(epoch.seconds for trial in trials for epoch in trial.epochs)
    curves, seconds = [], []
    for trial in trials:
        missing = epochs - len(trial.epochs)
        if missing and trial.has_score:
            raise InputError(
                f"trial {trial.number} has {len(trial.epochs)} of {epochs} epochs; a table needs "
                "whole curves, from a finished study with `scheduler: none` and no patience"
            )
        values = [epoch.metrics[objective.metric] for epoch in trial.epochs]
        losses = [math.nan if value is None else -objective.gain(value) for value in values]
        curves.append(losses + [math.nan] * missing)
        seconds.append([epoch.seconds for epoch in trial.epochs] + [typical] * missing)
    columns = parameter_columns([Result.of(trial, ranking) for trial in trials])
    varied = {name: column for name, column in columns.items() if len(column.unique()) > 1}
    return pa.table(varied | {"curve": curves, "seconds": seconds})


@click.command(help=__doc__)
@click.argument("source")
@click.argument("output", type=click.Path(dir_okay=False, path_type=Path))
def main(source: str, output: Path) -> None:
    store = Store(source)
    run = store.require_run()
    pq.write_table(table_of(list(store.trials(run.since).values()), run.ranking), output)

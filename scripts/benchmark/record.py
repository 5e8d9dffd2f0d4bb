"""Saves a finished study's curves as a table, for `search` and `workers` to replay."""

import math
from pathlib import Path

import click
import pyarrow as pa
import pyarrow.parquet as pq

from cluster.analysis.leaderboard import Result
from cluster.analysis.tables import parameter_columns
from cluster.config.schema import Objective
from cluster.study.deciding.outputs import standings
from trainables.errors import InputError


def table_of(results: list[Result], objective: Objective) -> pa.Table:
    """A column for each parameter that varies, and `curve`, which falls as the score improves."""
    epochs = max((result.epochs for result in results), default=0)
    curves = []
    results = sorted(results, key=lambda result: result.trial)
    for result in results:
        if result.epochs < epochs and result.score is not None:
            raise InputError(
                f"trial {result.trial} has {result.epochs} of {epochs} epochs; a table needs whole "
                "curves, from a finished study with `scheduler: none` and no patience"
            )
        values = [epoch[objective.metric] for epoch in result.history]
        losses = [math.nan if value is None else -objective.gain(value) for value in values]
        curves.append(losses + [math.nan] * (epochs - result.epochs))
    varied = {
        name: column
        for name, column in parameter_columns(results).items()
        if len(column.unique()) > 1
    }
    return pa.table(varied | {"curve": curves})


@click.command(help=__doc__)
@click.argument("source")
@click.argument("output", type=click.Path(dir_okay=False, path_type=Path))
def main(source: str, output: Path) -> None:
    objective, results = standings(source)
    pq.write_table(table_of(results, objective), output)

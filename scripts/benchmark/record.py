"""Saves a finished study's curves as a table, for `search` and `workers` to replay."""

import math
from pathlib import Path

import click
import pyarrow as pa
import pyarrow.parquet as pq

from cluster import study


def table_of(results: list[study.Result]) -> pa.Table:
    """It has a column for each parameter that varies."""
    results = sorted(results, key=lambda result: result.trial)
    names = {name: None for result in results for name in result.params}
    columns = {name: [result.params.get(name) for result in results] for name in names}
    varied = {name: values for name, values in columns.items() if len(set(map(str, values))) > 1}
    epochs = max(result.epochs for result in results)
    return pa.table(varied | {"curve": [_curve(result, epochs) for result in results]})


def _curve(result: study.Result, epochs: int) -> list[float]:
    """That of a diverged trial ends in NaN. Any other short one would mislead a replay."""
    if (missing := epochs - result.epochs) and result.status != "diverged":
        raise click.ClickException(
            f"trial {result.trial} is {result.status} after {result.epochs} of {epochs} epochs"
        )
    losses = [epoch["val_loss"] for epoch in result.history] + [None] * missing
    return [math.nan if loss is None else loss for loss in losses]


@click.command(help=__doc__)
@click.argument("source")
@click.argument("output", type=click.Path(dir_okay=False, path_type=Path))
def main(source: str, output: Path) -> None:
    pq.write_table(table_of(study.results(source)), output)

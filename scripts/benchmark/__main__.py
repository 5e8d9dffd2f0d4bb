"""Measures tunefleet, beside the stock tools where there are any. Run nothing else meanwhile."""

import sys

import click

from scripts.benchmark import (
    commands,
    gpu,
    kinds,
    large_data,
    loading,
    options,
    overhead,
    patients,
    record,
    same_score,
    same_time,
    same_work,
    search,
    slow_starters,
    slow_storage,
    transfer,
    workers,
)
from scripts.measuring import machine
from trainables.errors import ExplainedError


@click.group(help=__doc__)
def main() -> None:
    click.echo(machine())


CASES = same_work, same_time, same_score, overhead, slow_storage, commands, options, gpu
MODEL_CASES = kinds, transfer
REPLAY_CASES = search, slow_starters, workers, record
DATA_CASES = loading, large_data, patients
for case in (*CASES, *MODEL_CASES, *REPLAY_CASES, *DATA_CASES):
    main.add_command(case.main, case.__name__.rpartition(".")[2].replace("_", "-"))

if __name__ == "__main__":
    try:
        main()
    except (ExplainedError, OSError) as error:
        sys.exit(f"Error: {error}")

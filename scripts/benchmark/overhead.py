"""With epochs that keep a core busy for one second, the share of workers' time in training."""

import tempfile
from collections import defaultdict
from pathlib import Path

import click

from scripts.benchmark.contest import spread
from scripts.ledger_trainable import write_study
from scripts.measuring import measure


@click.command(help=__doc__)
@click.option("--trials", default=32, show_default=True)
@click.option("--seeds", default=1, show_default=True)
def main(trials: int, seeds: int) -> None:
    for backend in ("ray", "keras_tuner"):
        shares = []
        for seed in range(seeds):
            with tempfile.TemporaryDirectory() as folder:
                command = write_study(Path(folder), 1, backend=backend, seed=seed)
                command += [f"--set=search.trials={trials}", "--set=space.busy=true"]
                measure(command, Path(folder, "log"))
                starts = defaultdict(list)
                for row in Path(folder, "ledger").read_text().splitlines():
                    starts[row.split()[1]].append(float(row.split()[0]))
            # Each worker, from the start of its first epoch to the end of its last.
            present = sum(max(times) + 1 - min(times) for times in starts.values())
            shares.append(sum(map(len, starts.values())) / present)
        click.echo(f"{backend}: {spread(shares, '.1%')} in training, on {len(starts)} workers")

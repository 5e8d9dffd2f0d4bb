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
@click.option("--seeds", default=3, show_default=True)
def main(trials: int, seeds: int) -> None:
    for backend in ("ray", "keras_tuner"):
        shares, while_working = [], []
        for seed in range(seeds):
            with tempfile.TemporaryDirectory() as folder:
                command = write_study(Path(folder), 1, backend=backend, seed=seed)
                command += [f"--set=search.trials={trials}", "--set=space.busy=true"]
                measure(command, Path(folder, "log"))
                starts = defaultdict(list)
                for row in Path(folder, "ledger").read_text().splitlines():
                    began, pid, *_ = row.split()
                    starts[pid].append(float(began))
            trained = sum(len(times) for times in starts.values())  # each epoch is one second
            end = max(max(times) for times in starts.values()) + 1
            shares.append(trained / sum(end - min(times) for times in starts.values()))
            while_working.append(trained / sum(max(t) + 1 - min(t) for t in starts.values()))
        click.echo(
            f"{backend}, {len(starts)} workers: {spread(shares, '.1%')} to the study's end, "
            f"{spread(while_working, '.1%')} to each worker's last epoch"
        )

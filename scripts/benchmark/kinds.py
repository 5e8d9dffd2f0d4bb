"""The same trials of users' builders of several kinds, on stock keras-tuner and on tunefleet."""

import json
import os
import statistics
import tempfile
from pathlib import Path

import click

from scripts.benchmark import contest
from scripts.benchmark.same_work import split_alike, subset

_KINDS = ("residual", "separable", "augmented", "transformer", "fine_tuning")


@click.command(help=__doc__)
@contest.data_option
@click.option("--kind", "kinds", type=click.Choice(_KINDS), multiple=True, default=_KINDS)
@click.option("--epochs", default=3, show_default=True)
@click.option("--images", default=50_000, show_default=True, help="A fifth as many are tested.")
def main(data: str, kinds: tuple[str, ...], epochs: int, images: int) -> None:
    ratios = []
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["TUNEFLEET_CACHE"] = f"{scratch}/cache"
        folder = subset(data, images, f"{scratch}/ours")
        alike = split_alike(folder, 0, f"{scratch}/stock")
        for kind in kinds:
            config = {
                "data": {"path": folder},
                "model": f"{contest.ROOT}/scripts/stock/kinds.py:{kind}",
                "backend": "keras_tuner",
                "search": {"sampler": "grid", "scheduler": "none", "max_epochs": epochs},
            }
            (file := Path(scratch, "config.yaml")).write_text(json.dumps(config))
            ours = contest.ours(file, {})
            stock = contest.stock(
                "kinds", json.dumps({"kind": kind, "folder": alike, "epochs": epochs})
            )
            ratios.append(stock.seconds / ours.seconds)
            click.echo(contest.line(f"{kind}, stock", [stock]))
            click.echo(f"{contest.line(f'{kind}, ours', [ours])}: {ratios[-1]:.2f} times as fast")
    click.echo(f"geometric mean: {statistics.geometric_mean(ratios):.2f}")

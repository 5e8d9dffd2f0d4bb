"""One builder with a frozen ResNet-18, on stock keras-tuner and on tunefleet."""

import json
import random
import re
import statistics
import tempfile
from pathlib import Path

import click
import numpy as np

from cluster.config.schema import Data
from cluster.worker.data import load_data
from scripts.benchmark import contest

_DATA = {"image_size": 160, "resize": "crop", "validation": 0.2}


@click.command(help=__doc__)
@click.argument("photos", type=click.Path(exists=True, resolve_path=True))
@click.argument("preset", type=click.Path(exists=True, resolve_path=True))
@click.option("--last-stage", is_flag=True, help="Train the backbone's last stage too.")
@click.option("--trials", type=contest.COUNT, default=16, show_default=True)
@click.option("--epochs", type=contest.COUNT, default=5, show_default=True)
@click.option(
    "--stock-trials",
    type=click.IntRange(0),
    default=1,
    show_default=True,
    help="Stock is timed on the first so many, and its trials' time is scaled up.",
)
@click.option("--backend", default="ray", show_default=True)
def main(
    photos: str,
    preset: str,
    last_stage: bool,
    trials: int,
    epochs: int,
    stock_trials: int,
    backend: str,
) -> None:
    rng = random.Random(0)
    points = [
        {"units": rng.choice([64, 128, 192, 256]), "dropout": rng.randrange(6) / 10}
        | {"learning_rate": round(1e-4 * 30 ** rng.random(), 5)}
        for _ in range(trials)
    ]
    data = {"path": photos, **_DATA}
    (split,) = load_data(Data.model_validate(data), 0).folds
    env = contest.NO_GPU | {"BACKBONE": preset, "CLASSES": str(len(split.shape.class_names))}
    env["TRAINING_LAYERS"] = "stack3" if last_stage else ""
    search = {"initial": points, "trials": trials, "max_epochs": epochs, "scheduler": "none"}
    model = f"{contest.ROOT}/scripts/stock/transfer.py:build"
    with tempfile.TemporaryDirectory() as folder:
        config = {"data": data, "model": model, "search": search, "backend": backend}
        (file := Path(folder, "config.yaml")).write_text(json.dumps(config))
        ours, trained, ranking = contest.run_ours(file, {}, env)
        scores = [ranking.score(trial) or 0 for trial in trained]
        click.echo(
            f"tunefleet: {ours.seconds:.0f} s, {ours.peak_bytes / 1e9:.1f} GB, mean validation "
            f"{statistics.fmean(scores):.1%}; test {contest.accuracy('Test', ours.output):.1%}"
        )
        if not stock_trials:
            return
        train, held_out, arrays = split.train, split.validation, f"{folder}/arrays.npz"
        np.savez(
            arrays, x=train.images, y=train.labels, x_val=held_out.images, y_val=held_out.labels
        )
        given = {"arrays": arrays, "trials": points[:stock_trials], "epochs": epochs}
        stock = contest.run_stock("transfer", json.dumps(given), env=env)
    searching = float(re.findall(r"Searched for ([\d.]+) s", stock.output)[-1])
    whole = stock.seconds + searching * (trials / stock_trials - 1)
    click.echo(
        f"stock: {stock.seconds:.0f} s for {stock_trials} of the trials, so {whole:.0f} s for all; "
        f"mean validation {contest.accuracy('Mean validation', stock.output):.1%}, against our "
        f"{statistics.fmean(scores[:stock_trials]):.1%} on the same trials\n"
        f"tunefleet is {whole / ours.seconds:.1f} times as fast"
    )

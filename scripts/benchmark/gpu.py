"""On one GPU: trials per hour against stock `fit`, one trial at a time; and one fast_cnn."""

import json
import os
import tempfile
from typing import Any

import click

from scripts.benchmark import contest, same_work
from trainables.hardware import visible_gpus

# All that configs/cifar10_gpu.yaml searches, so that each seed trains the same model.
_FAST_CNN = {
    "learning_rate": 0.01,
    "muon_scale": 5,
    "momentum": 0.7,
    "label_smoothing": 0.2,
    "growth": 4,
    "batch_size": 512,
    "activation": "gelu",
}


@click.command(help=__doc__)
@contest.data_option
@click.option("--trials", default=16, show_default=True)
@click.option("--epochs", default=5, show_default=True)
@click.option("--seeds", default=3, show_default=True)
@click.option("--backend", default="keras_tuner", show_default=True)
@click.option("--images", default=50_000, show_default=True)
@click.option("--rehearse", is_flag=True, help="On the CPU, with a tiny fast_cnn.")
def main(
    data: str, trials: int, epochs: int, seeds: int, backend: str, images: int, rehearse: bool
) -> None:
    if not (rehearse or visible_gpus()):
        raise click.ClickException("there is no NVIDIA GPU here")
    env = contest.NO_GPU if rehearse else {"CUDA_VISIBLE_DEVICES": next(iter(visible_gpus()))}
    width, long = (4, 1) if rehearse else (64, 10)
    theirs, ours, single = [], [], []
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["TUNEFLEET_CACHE"] = f"{scratch}/cache"
        folder = same_work.subset(data, images, f"{scratch}/ours")
        for seed in range(seeds):
            work: dict[str, Any] = {"folder": folder, "seed": seed, "epochs": epochs, "repeats": 1}
            work["trials"] = same_work.baseline_trials(trials)
            alike = work | {"folder": same_work.split_alike(folder, seed, f"{scratch}/stock")}
            theirs.append(contest.stock("fit_in_turn", json.dumps(alike), env=env))
            keys = same_work.settings(**work) | {"backend": backend}
            ours.append(contest.ours("baseline_cnn", keys, env))
            search = {"trials": 1, "max_epochs": long, "initial": [_FAST_CNN]}
            keys = {"data.path": folder, "seed": seed, "backend": backend, "search": search}
            keys["space.width"] = width
            single.append(contest.ours("cifar10_gpu", keys, env))
    for name, entries in (("stock fit", theirs), ("tunefleet", ours)):
        rate = contest.spread([3600 * trials / entry.seconds for entry in entries], ".0f")
        click.echo(f"{contest.line(name, entries)}, {rate} trials an hour")
    click.echo(f"tunefleet is {contest.speedup(ours, theirs)} times as fast")
    click.echo(contest.line(f"one fast_cnn of width {width} for {long} epochs", single))

"""The same trials and epochs, on stock keras-tuner, on stock Ray Tune and on tunefleet."""

import json
import os
import random
import re
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np
import pyarrow.parquet as pq

from cluster.config.schema import Data
from cluster.worker.data import load_data
from scripts.benchmark import contest
from scripts.benchmark.contest import Entry


def baseline_trials(count: int) -> list[dict[str, Any]]:
    return [{"learning_rate": rate} for rate in np.geomspace(5e-4, 2e-3, count).round(7).tolist()]


def wide_trials(count: int) -> list[dict[str, Any]]:
    choose = random.Random(0).choice
    return [
        {f"width_{n}": choose(range(64, 216, 32)) for n in (1, 2)}
        | {f"units_{n}": choose(range(128, 513, 32)) for n in (1, 2)}
        | {"learning_rate": choose([1e-3, 1e-4])}
        for _ in range(count)
    ]


def settings(
    folder: str, seed: int, trials: list[Any], epochs: int, repeats: int
) -> dict[str, Any]:
    search = {"initial": trials, "trials": len(trials), "max_epochs": epochs, "repeats": repeats}
    rates = sorted({trial["learning_rate"] for trial in trials})
    others = {"data.path": folder, "seed": seed, "space.learning_rate": rates}
    others["space.patience"] = epochs  # never runs out, since stock trains every epoch
    return {f"search.{key}": value for key, value in search.items()} | others


def subset(data: str, images: int, folder: str) -> str:
    Path(folder).mkdir()
    for split, count in (("train", images), ("test", images // 5)):
        table = pq.read_table(sorted(Path(data).rglob(f"{split}*.parquet")))
        pq.write_table(table.slice(0, count), f"{folder}/{split}.parquet")
    return folder


def split_alike(ours: str, seed: int, folder: str, validation: float = 0.1) -> str:
    """A copy that ends with our validation images, since stock `fit` holds out the last rows.

    Two samples of 5,000 images can differ in difficulty by more than two seeds do.
    """
    (split,) = load_data(Data(path=ours, validation=validation), seed).folds
    shutil.copytree(ours, folder, dirs_exist_ok=True)
    order = np.concatenate([split.train.rows, split.validation.rows])
    pq.write_table(pq.read_table(f"{ours}/train.parquet").take(order), f"{folder}/train.parquet")
    return folder


@click.command(help=__doc__)
@click.argument("model", type=click.Choice(["baseline", "wide"]))
@contest.data_option
@click.option("--trials", default=4, show_default=True)
@click.option("--epochs", default=5, show_default=True)
@click.option("--images", default=50_000, show_default=True, help="A fifth as many are tested.")
@click.option("--seeds", default=3, show_default=True)
@click.option("--only", default="", help="A pattern for the names of the contestants to run.")
def main(
    model: str, data: str, trials: int, epochs: int, images: int, seeds: int, only: str
) -> None:
    is_wide = model == "wide"
    points = (wide_trials if is_wide else baseline_trials)(trials)
    config = "wide_search" if is_wide else "baseline_cnn"
    entries: dict[str, list[Entry]] = defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["TUNEFLEET_CACHE"] = f"{scratch}/cache"
        folder = subset(data, images, f"{scratch}/ours")
        work: dict[str, Any] = {"folder": folder, "trials": points}
        work |= {"epochs": epochs, "repeats": 2 if is_wide else 1}
        for seed in range(seeds):
            work["seed"] = seed
            alike = work | {"folder": split_alike(folder, seed, f"{scratch}/stock")}
            given, reusing = json.dumps(alike), json.dumps(alike | {"reuse": True})
            keys = settings(**work)
            tuner, float32 = {"backend": "keras_tuner"}, {"precision": "float32"}
            runs: dict[str, Callable[[], Entry]] = {
                "stock keras-tuner": partial(contest.stock, "keras_tuner_search", given),
                "ours on keras-tuner": partial(contest.ours, config, keys | tuner),
                "stock Ray": partial(contest.stock, "ray_search", given),
                "ours on Ray": partial(contest.ours, config, keys),
                "stock Ray, reusing actors": partial(contest.stock, "ray_search", reusing),
                "ours on Ray, float32": partial(contest.ours, config, keys | float32),
            }
            for name in filter(re.compile(only).search, runs):
                entries[name].append(runs[name]())
                click.echo(contest.line(f"seed {seed}, {name}", entries[name][-1:]))
    for name, found in entries.items():
        click.echo(contest.line(name, found))
    our_names = [name for name in entries if name.startswith("ours")]
    stock_names = [name for name in entries if name.startswith("stock")]
    for ours in our_names:
        for theirs in stock_names:
            ratio = contest.speedup(entries[ours], entries[theirs])
            click.echo(f"{ours} against {theirs}: {ratio} times as fast")

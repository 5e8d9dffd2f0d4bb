"""Training throughput of the baseline CNN on one core, with each option on and off."""

import os
import time
from typing import Any

import click

from cluster.config.schema import Data
from cluster.worker.data import load_data
from scripts.benchmark.contest import NO_GPU, data_option
from trainables.hardware import Hardware, best_precision, kernel_choices, thread_limits

_BASELINE = {"padding": "valid", "width_1": 32, "width": 48, "dense_layers": 3, "units": 100}
_OPTIONS: list[dict[str, Any]] = [
    *({"optimizer": name} for name in ("sgd", "adamw", "rmsprop", "muon")),
    {"optimizer": "sgd", "nesterov": True},
    {"weight_decay": 1e-4},
    {"l1": 1e-5, "l2": 1e-4},
    {"label_smoothing": 0.1},
    {"clip_value": 1.0},
    {"clip_norm": 1.0},
    {"schedule": "cosine", "warmup": 0.1},
    {"schedule": "1cycle"},
    *({"activation": name} for name in ("leaky_relu", "elu", "gelu", "tanh", "sigmoid")),
    {"pooling": "average"},
    {"batch_norm": True},
    {"batch_norm": True, "batch_norm_position": "after"},
    {"input_batch_norm": True},
    {"dropout": 0.3},
    {"normalization": "standard"},
    {"flip": True},
    {"shift": 2},
    {"cutout": 8},
    {"test_flip": True},
    {"test_shift": 1},
]


@click.command(help=__doc__)
@data_option
@click.option("--rounds", default=5, show_default=True)
@click.option("--only", default="", help="Only the options whose text holds this.")
def main(data: str, rounds: int, only: str) -> None:
    os.environ.update(thread_limits(1) | kernel_choices() | NO_GPU)
    from trainables.training.classifier import Classifier
    from trainables.training.recipes import BuiltInRecipe

    images = load_data(Data(path=data, limit=3200), 0).folds[0]
    hardware = Hardware(threads=1, gpus=0, precision=best_precision(on_gpu=False))
    chosen = [option for option in _OPTIONS if only in str(option)]
    models = [
        Classifier(BuiltInRecipe("cnn", _BASELINE | option), images, hardware, 0, rounds + 1)
        for option in [{}, *chosen]
    ]
    times: list[list[float]] = [[] for _ in models]
    # They take turns, so that a slow spell of the machine falls on all alike.
    for epoch in range(1, rounds + 2):
        for model, seconds in zip(models, times, strict=True):
            started = time.process_time()
            model.train_epoch(epoch)
            seconds.append(time.process_time() - started)
    for option, seconds in zip([{}, *chosen], times, strict=True):
        name = ", ".join(f"{key}: {value}" for key, value in option.items()) or "none"
        rate = len(images.train) / min(seconds)
        click.echo(f"{name}: {rate:,.0f} images/s, {min(seconds) / min(times[0]):.2f} of the time")

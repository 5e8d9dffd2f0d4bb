"""Trains a model on data that is larger than the memory that it may use, and kills it once."""

import json
import math
import os
import shlex
import statistics
import sys
import tempfile
import time
import zipfile
from pathlib import Path

import click
import numpy as np
import psutil
from numpy.lib import format as npy

import tunefleet
from cluster.store.directory import Store
from cluster.store.records import Epoch
from scripts.benchmark.contest import COUNT, NO_GPU
from scripts.measuring import measure

_EPOCHS, _EPOCH_BYTES, _VALIDATION_IMAGES = 4, 150_000_000, 500
_MODELS = {"cnn": {"width": 8}, "mlp": {"units": 32}}


def write_images(path: Path, count: int, side: int) -> None:
    """Noise whose brightness tells its class, written a piece at a time."""
    random = np.random.default_rng(0)
    with zipfile.ZipFile(path, "w") as archive:
        for split, size in (("train", count), ("val", _VALIDATION_IMAGES)):
            labels = random.integers(0, 10, size, np.uint8)
            with archive.open(f"y_{split}.npy", "w") as file:
                npy.write_array(file, labels)
            with archive.open(f"x_{split}.npy", "w", force_zip64=True) as file:
                header = {"descr": "|u1", "fortran_order": False, "shape": (size, side, side, 3)}
                npy.write_array_header_1_0(file, header)
                for some in np.array_split(labels, 1 + size * side * side // 10_000_000):
                    noise = random.integers(0, 128, (len(some), side, side, 3), np.uint8)
                    file.write((noise + 12 * some[:, None, None, None]).data)


class Case:
    """A study whose epochs each have the same number of images, whatever the data's size."""

    def __init__(self, folder: Path, epochs_per_pass: int, side: int, model: str) -> None:
        self.folder, self.images = folder, epochs_per_pass * (_EPOCH_BYTES // (3 * side * side))
        self.env = os.environ | NO_GPU | {"TUNEFLEET_CACHE": str(folder / "cache")}
        folder.mkdir()
        write_images(folder / "images.npz", self.images, side)
        config = {
            "name": "study",
            "storage": str(folder),
            "backend": "keras_tuner",
            "model": model,
            "data": {"path": "images.npz", "epochs_per_pass": epochs_per_pass},
            "space": _MODELS[model] | {"batch_size": 64, "flip": True, "shift": 2},
            "search": {"scheduler": "none", "max_epochs": _EPOCHS},
        }
        (folder / "config.yaml").write_text(json.dumps(config))

    def command(self, verb: str, name: str, within: list[str]) -> list[str]:
        config = str(self.folder / "config.yaml")
        return [*within, sys.executable, "-m", "tunefleet", verb, config, f"--set=name={name}"]

    def timed(self, verb: str, name: str, within: list[str]) -> str:
        if within:
            self.drop_from_page_cache()
        took = measure(self.command(verb, name, within), self.folder / "log", self.env)
        return f"{took.seconds:.1f} s, {took.peak_bytes / 1e9:.2f} GB resident"

    def drop_from_page_cache(self) -> None:
        """Pages that another process has read would not count against the cap."""
        for path in (path for path in self.folder.rglob("*") if path.suffix in (".u8", ".npz")):
            with path.open("rb") as file:
                os.fsync(file.fileno())
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def epochs(self, name: str) -> list[Epoch]:
        trials = Store(str(self.folder / name)).trials(1)
        return trials[0].epochs if trials else []

    def epoch_seconds(self, name: str) -> float:
        return statistics.median(epoch.seconds for epoch in self.epochs(name)[1:])  # after tracing

    def kill_in_an_epoch(self, name: str, within: list[str]) -> None:
        with (self.folder / "log").open("wb") as log:
            command = self.command("run", name, within)
            process = psutil.Popen(command, env=self.env, stdout=log, stderr=log)
        while len(self.epochs(name)) < 2 and process.poll() is None:
            time.sleep(0.2)
        time.sleep(self.epoch_seconds(name) / 2)
        for member in [process, *process.children(recursive=True)]:
            member.kill()
        process.wait()


@click.command(help=__doc__)
@click.option(
    "--within",
    required=True,
    help="A command that runs another under the cap: systemd-run --scope -p MemoryMax=1500M",
)
@click.option("--gigabytes", type=click.FloatRange(1.5), default=6.0, show_default=True)
@click.option("--side", type=COUNT, default=96, show_default=True, help="Of each image.")
@click.option("--model", type=click.Choice(list(_MODELS)), default="cnn", show_default=True)
def main(within: str, gigabytes: float, side: int, model: str) -> None:
    capped, passes = shlex.split(within), math.ceil(gigabytes * 1e9 / _EPOCH_BYTES)
    with tempfile.TemporaryDirectory() as scratch:
        small = Case(Path(scratch, "small"), 1, side, model)
        small.timed("run", "mapped", [])
        in_memory = small.epoch_seconds("mapped")
        click.echo(f"{small.images:,} images, mapped into memory: {in_memory:.2f} s an epoch")
        for count in (passes // 10, passes):
            case = Case(Path(scratch, str(count)), count, side, model)
            click.echo(f"{case.images:,} images, {count * _EPOCH_BYTES / 1e9:.1f} GB, capped")
            click.echo(f"  first check: {case.timed('check', 'capped', capped)}")
            click.echo(f"  run: {case.timed('run', 'capped', capped)}")
            seconds = case.epoch_seconds("capped")
            click.echo(f"  {seconds:.2f} s an epoch, {in_memory / seconds:.0%} of the mapped speed")
        case.kill_in_an_epoch("killed", capped)
        reached = len(case.epochs("killed"))
        case.timed("run", "killed", capped)
        unbroken, killed = (tunefleet.results(case.folder / name) for name in ("capped", "killed"))
        same = "the same" if unbroken[0].history == killed[0].history else "ANOTHER"
        click.echo(f"  killed after epoch {reached} of {_EPOCHS} and continued: {same} curve")

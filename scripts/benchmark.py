"""The stock baseline CNN, then our CIFAR-10 search, on the same cores and data."""

import os
import re
import sys
import tempfile
from pathlib import Path

import click

from scripts.measuring import Measurement, machine, measure

_ROOT = Path(__file__).parents[1]


def _line(name: str, measured: Measurement, stock: Measurement) -> str:
    accuracy = float(re.findall(r"Test accuracy: ([\d.]+)", measured.output)[-1])
    return (
        f"{name:<32}{measured.seconds:>8.0f}{measured.seconds / stock.seconds:>10.2f}"
        f"{accuracy:>15.2%}{measured.peak_bytes / 1e9:>9.1f}"
    )


@click.command(help=__doc__)
@click.option("--data", type=click.Path(exists=True), help="Parquet files. Without, both download.")
@click.option("--backend", "backends", multiple=True, default=["ray"], show_default=True)
@click.option("--seed", default=0, show_default=True)
@click.option("--keep", type=click.Path(path_type=Path), help="A new folder for studies and logs.")
def main(data: str | None, backends: tuple[str, ...], seed: int, keep: Path | None) -> None:
    click.echo(machine())
    click.echo(f"{'':<32}{'seconds':>8}{'of stock':>10}{'test accuracy':>15}{'peak GB':>9}")
    env = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    with tempfile.TemporaryDirectory() as scratch:
        folder = keep or Path(scratch, "benchmark")
        folder.mkdir(parents=True)
        script = [sys.executable, str(_ROOT / "scripts/stock_baseline_cnn.py"), str(seed)]
        stock = measure([*script, *([data] if data else [])], folder / "stock.log", env)
        click.echo(_line("stock baseline CNN", stock, stock))
        for backend in backends:
            settings = {"storage": folder, "name": backend, "backend": backend, "seed": seed}
            settings |= {"data.path": data} if data else {}
            command = [sys.executable, "-m", "cluster", "run", str(_ROOT / "configs/cifar10.yaml")]
            command += [f"--set={key}={value}" for key, value in settings.items()]
            # An empty cache, so that our time includes decoding the images, as the stock one does.
            cache = {"TUNEFLEET_CACHE": str(Path(scratch, backend))} if data else {}
            ours = measure(command, folder / f"{backend}.log", env | cache)
            click.echo(_line(f"cifar10.yaml on {backend}", ours, stock))


if __name__ == "__main__":
    main()

"""Loads a folder of 60,000 small images, and then loads it again."""

import os
import sys
import tempfile
import time
from pathlib import Path

import click
import pyarrow.parquet as pq

from cluster import study
from scripts.benchmark.contest import ROOT, data_option
from scripts.measuring import measure


@click.command(help=__doc__)
@data_option
def main(data: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for split in ("train", "test"):
            table = pq.read_table(sorted(Path(data).rglob(f"{split}*.parquet")))
            for at, row in enumerate(table.to_pylist()):
                place = Path(folder, "images", split, str(row["label"]))
                place.mkdir(parents=True, exist_ok=True)
                (place / f"{at}.jpg").write_bytes(row["img"]["bytes"])
        os.environ["TUNEFLEET_CACHE"] = f"{folder}/cache"
        config = ROOT / "configs/cifar10.yaml"
        keys = {"data.path": f"{folder}/images", "storage": folder}
        command = [sys.executable, "-m", "tunefleet", "check", str(config)]
        command += [f"--set={key}={value}" for key, value in keys.items()]
        for turn in ("first", "second"):
            click.echo(f"{turn} `check`: {measure(command, Path(folder, 'log')).seconds:.2f} s")
        started = time.monotonic()
        study.check(config, keys)
        click.echo(f"again, in Python: {time.monotonic() - started:.2f} s")

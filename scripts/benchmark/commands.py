"""Each command and its Python function, on a tiny and on a large study and data set."""

import os
import shlex
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import chdir
from functools import partial
from pathlib import Path

import click

from cluster import study
from scripts import made_up_study
from scripts.benchmark.contest import ROOT, data_option
from scripts.measuring import measure


def _time(words: str, call: Callable[[], object] | None = None, note: str = "") -> None:
    seconds = measure([sys.executable, "-m", "tunefleet", *shlex.split(words)], Path("log")).seconds
    started = time.monotonic()
    if call:
        call()
    function = f"; in Python {time.monotonic() - started:.2f} s" if call else ""
    click.echo(f"{words}{note}: {seconds:.2f} s{function}")


@click.command(help=__doc__)
@data_option
def main(data: str) -> None:
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        os.environ["TUNEFLEET_CACHE"] = f"{folder}/cache"
        _time("--help")
        _time("init quickstart", partial(study.init, "quickstart"))
        _time("run quickstart.yaml")
        _time("run quickstart.yaml", partial(study.run, "quickstart.yaml"), " (finished)")
        _time("run quickstart.yaml --set name=kt --set backend=keras_tuner")
        text = (ROOT / "configs/cifar10.yaml").read_text()
        Path("cifar10.yaml").write_text(text.replace("dataset: cifar10", f"path: {data!r}"))
        _time("check cifar10.yaml", note=" (decoding)")
        for config in ("quickstart.yaml", "cifar10.yaml"):
            _time(f"check {config}", partial(study.check, config))
            _time(f"lr-find {config}")
        made_up_study.write(Path("runs"), trials=5000, noise=0.002, name="large")
        for location in ("runs/quickstart", "runs/large"):
            _time(f"results {location} --format csv")
            for function in (study.status, study.results, study.suggest, study.tensorboard):
                _time(f"{function.__name__} {location}", partial(function, location))
            _time(f"report {location}", partial(study.report, location))
            click.echo(f"  the report is {Path('report.html').stat().st_size / 1e6:.1f} MB")
        again = partial(study.export, "runs/quickstart", "again.keras")
        _time("export runs/quickstart -o model.keras", again)
        _time("export runs/quickstart -o refit.keras --refit")
        _time("confirm runs/quickstart")

"""With a delay on each S3 request: how busy are many workers, and how long does `status` take?"""

import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import click
import psutil

from cluster.store.directory import Store
from scripts import made_up_study, slow_s3
from scripts.benchmark.contest import COUNT
from scripts.ledger_trainable import write_study
from scripts.measuring import measure


def _epoch_starts(folder: Path) -> dict[str, list[float]]:
    """By the worker's process."""
    starts = defaultdict(list)
    for row in (folder / "ledger").read_text().splitlines():
        began, pid, *_ = row.split()
        starts[pid].append(float(began))
    return starts


def _busy(s3: slow_s3.SlowS3, backend: str, scheduler: str, workers: int, seconds: int) -> str:
    """Over a stretch that begins once every worker has joined."""
    with tempfile.TemporaryDirectory() as name:
        search = {"trials": 100_000, "scheduler": scheduler}
        keys = {"backend": backend, "search": search, "resources": {"workers": workers}}
        command = write_study(Path(name), 1, storage=s3.uri(f"{backend}-{scheduler}"), **keys)
        with Path(name, "log").open("w") as log:
            driver = psutil.Popen(command, stdout=log, stderr=log)
        while len(_epoch_starts(Path(name))) < workers:
            if driver.poll() is not None:
                raise click.ClickException(Path(name, "log").read_text()[-2000:])
            time.sleep(1)
        time.sleep(5)
        before, began, _ = s3.requests.copy(), time.time(), psutil.cpu_percent()
        time.sleep(seconds)
        requests, ended, load = s3.requests - before, time.time(), psutil.cpu_percent()
        driver.terminate()
        driver.wait()
        starts = [at for times in _epoch_starts(Path(name)).values() for at in times]
    epochs = sum(began <= at < ended for at in starts)
    kinds = ", ".join(f"{count / epochs:.1f} {kind}" for kind, count in requests.most_common())
    return (
        f"{epochs / workers / (ended - began):.1%} busy, {requests.total() / epochs:.1f} requests "
        f"an epoch ({kinds}); the processor was {load:.0f}% used"
    )


def _status(s3: slow_s3.SlowS3, trials: int) -> str:
    with tempfile.TemporaryDirectory() as name:
        store = Store(made_up_study.write(Path(name), trials=trials, name="large"))
        for trial in store.trials(1).values():
            store.index(1, trial)  # as the run that trained them would have
        for file in store.files.names(""):
            s3.put(f"large/{file}", store.files.read(file) or b"")
        before = s3.requests.total()
        command = [sys.executable, "-m", "tunefleet", "status", s3.uri("large")]
        seconds = measure(command, Path(name, "log")).seconds
    return f"{seconds:.1f} s and {s3.requests.total() - before} requests"


@click.command(help=__doc__)
@click.option("--delay", default=0.025, show_default=True, help="Seconds for each request.")
@click.option("--workers", type=COUNT, default=32, show_default=True)
@click.option("--seconds", type=COUNT, default=40, show_default=True)
@click.option("--scheduler", default="forecast", show_default=True)
@click.option("--backend", "backends", multiple=True, default=["ray", "keras_tuner"])
@click.option("--trials", type=COUNT, default=5000, show_default=True, help="For `status`.")
def main(
    delay: float, workers: int, seconds: int, scheduler: str, backends: tuple[str, ...], trials: int
) -> None:
    with slow_s3.serving(delay) as s3:
        click.echo(f"status of {trials} trials: {_status(s3, trials)}")
        for backend in backends:
            click.echo(f"{backend}: {_busy(s3, backend, scheduler, workers, seconds)}")

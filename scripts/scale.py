"""How a study's costs grow with its number of trials."""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import click
import psutil

from cluster.store.directory import Store
from cluster.store.heads import EPOCHS_PER_FILE
from scripts import slow_s3
from scripts.ledger_trainable import write_study
from scripts.measuring import machine, measure

_backend = click.option("--backend", default="ray", show_default=True)


@click.group(help=__doc__)
def main() -> None:
    click.echo(machine())


@main.command()
@_backend
@click.option("--sizes", nargs=2, default=(500, 5000), show_default=True)
def trials(backend: str, sizes: tuple[int, int]) -> None:
    """Time trivial trials under the default sampler and scheduler."""
    costs = []
    for size in sizes:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            search = {"trials": size, "max_epochs": 3}
            command = write_study(folder, 0, backend=backend, search=search)
            whole = measure(command, folder / "output").seconds
            starts = _epoch_starts(folder)
            costs.append((max(starts) - min(starts)) / size)
            results = [sys.executable, "-m", "tunefleet", "results", str(folder / "study")]
            reading = measure(results, folder / "output").seconds
            resumed = time.time()
            measure([*command, f"--set=search.trials={size + 2}"], folder / "output")
            first = min(start for start in _epoch_starts(folder) if start > resumed)
        click.echo(
            f"{size} trials: {whole:.0f} s, {costs[-1] * 1000:.1f} ms a trial once started; "
            f"results in {reading:.1f} s; new work {first - resumed:.1f} s after continuing"
        )
    click.echo(f"cost for each trial, large against small: {costs[1] / costs[0]:.2f}")


@main.command()
@_backend
@click.option("--epochs", default=2000, show_default=True)
def length(backend: str, epochs: int) -> None:
    """Time a trivial trial's late epochs against its early ones, and count what each writes."""
    with tempfile.TemporaryDirectory() as name, slow_s3.serving() as s3:
        search = {"trials": 1, "max_epochs": epochs}
        command = write_study(Path(name), 0, backend=backend, search=search, storage=s3.uri("runs"))
        measure(command, Path(name, "output"))
        starts = _epoch_starts(Path(name))
    # One file of earlier epochs is written in each such stretch.
    for first in (2, epochs - EPOCHS_PER_FILE - 1):
        began, ended = starts[first], starts[first + EPOCHS_PER_FILE]
        sent = sum(size for at, size in s3.uploads if began <= at < ended)
        click.echo(
            f"epochs {first + 1} to {first + EPOCHS_PER_FILE}: "
            f"{1000 * (ended - began) / EPOCHS_PER_FILE:.1f} ms and "
            f"{sent / EPOCHS_PER_FILE:.0f} bytes each"
        )


@main.command()
@_backend
@click.option("--sizes", nargs=2, default=(500, 100_000), show_default=True)
@click.option("--more", default=500, show_default=True, help="The trials to time.")
def extended(backend: str, sizes: tuple[int, int], more: int) -> None:
    """Time trivial trials at the end of a study that is filled with copies of its first."""
    for size in sizes:
        with tempfile.TemporaryDirectory() as name:
            folder, had = Path(name), max(1, size - more)
            command = write_study(folder, 0, backend=backend, search={"max_epochs": 3})
            measure([*command, "--set=search.trials=20"], folder / "output")
            _fill(Store(str(folder / "study")), had)
            (folder / "ledger").write_text("")
            began = time.time()
            measure([*command, f"--set=search.trials={size}"], folder / "output")
            starts = _epoch_starts(folder)
        each = 1000 * (max(starts) - min(starts)) / (size - max(20, had))
        click.echo(f"up to {size} trials: {each:.1f} ms each, after {starts[0] - began:.0f} s")


def _fill(store: Store, count: int) -> None:
    first = list(store.trials(1).values())
    for number in range(len(first), count):
        params = first[0].params | {"x": number / count}
        trial = first[number % len(first)].but(number=number, cohort=number, params=params)
        store.add_trial(1, trial)
        store.index(1, trial)


def _epoch_starts(folder: Path) -> list[float]:
    return [float(line.split()[0]) for line in (folder / "ledger").read_text().splitlines()]


@main.command()
@_backend
@click.option("--trials", "count", default=200, show_default=True)
def memory(backend: str, count: int) -> None:
    """Watch the workers' memory and the checkpoints over a long search of real CNNs."""
    early_peak = late_peak = 0  # before and after the first 20 trials have ended
    workers, most_checkpoints = set(), 0
    with tempfile.TemporaryDirectory() as folder:
        config = Path(__file__).parents[1] / "configs/quickstart.yaml"
        settings = {"storage": folder, "backend": backend, "search.trials": count}
        command = [sys.executable, "-m", "tunefleet", "run", str(config)]
        command += [f"--set={key}={value}" for key, value in settings.items()]
        driver = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        store, started = Store(f"{folder}/quickstart"), time.monotonic()
        while driver.poll() is None:
            time.sleep(0.25)
            most_checkpoints = max(most_checkpoints, len(store.files.names("checkpoints")))
            found = store.trials(1).values()
            for worker in {trial.worker for trial in found if trial.worker}:
                workers.add(worker)
                with suppress(psutil.Error):
                    resident = psutil.Process(int(worker.rpartition(":")[2])).memory_info().rss
                    if sum(trial.ended for trial in found) < 20:
                        early_peak = max(early_peak, resident)
                    else:
                        late_peak = max(late_peak, resident)
        if driver.returncode:
            raise SystemExit(f"the study failed with exit code {driver.returncode}")
    click.echo(
        f"{count} trials on {len(workers)} worker processes in {time.monotonic() - started:.0f} s: "
        f"a worker's peak was {early_peak / 1e6:.0f} MB in the first 20 trials and "
        f"{late_peak / 1e6:.0f} MB after ({late_peak / early_peak - 1:+.1%}); "
        f"at most {most_checkpoints} checkpoints"
    )


if __name__ == "__main__":
    main()

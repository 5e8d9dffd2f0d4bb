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

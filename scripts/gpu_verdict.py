"""Runs the GPU tests and the GPU benchmark, and prints a verdict to paste into a bug report.

It needs pytest and hypothesis, and Keras on TensorFlow or on JAX. It does not need Ray.
"""

import io
import os
import re
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import click
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from scripts.measuring import machine
from trainables.errors import InputError
from trainables.hardware import visible_gpus

_ROOT = Path(__file__).parents[1]
_TARGET = 4  # times stock Keras's trials an hour
_REHEARSAL = ["--trials=1", "--epochs=1", "--seeds=1", "--images=200", "--rehearse"]


def _write_noise(folder: Path, count: int) -> None:
    """In CIFAR-10's shape. It trains at the same speed, to no accuracy."""
    rng = np.random.default_rng(0)
    for split, size in (("train", count), ("test", count // 5)):
        cells = []
        for pixels in rng.integers(0, 256, (size, 32, 32, 3), np.uint8):
            Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG")
            cells.append({"bytes": file.getvalue()})
        table = pa.table({"img": cells, "label": np.arange(size) % 10})
        pq.write_table(table, folder / f"{split}.parquet")


def _run(*words: str, env: dict[str, str]) -> tuple[bool, list[str]]:
    """Shows its output as it comes. Returns whether it succeeded, and its lines."""
    lines = []
    command = [sys.executable, "-u", "-m", *words]
    with subprocess.Popen(
        command, cwd=_ROOT, env=env, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as process:
        for line in process.stdout or ():
            click.echo(line, nl=False, err=True)
            lines.append(line.rstrip())
    return process.returncode == 0, lines


def _card_and_driver() -> str:
    query = ["nvidia-smi", "--query-gpu=name,memory.total,driver_version", "--format=csv,noheader"]
    return "; ".join(subprocess.check_output(query, text=True).splitlines())


@click.command(help=__doc__)
@click.option(
    "--data",
    type=click.Path(exists=True, resolve_path=True),
    help="CIFAR-10 as Parquet files. Without it, the benchmark trains on noise.",
)
@click.option("--seeds", default=1, show_default=True, help="For the benchmark.")
@click.option("--rehearse", is_flag=True, help="Try this command itself, briefly, on the CPU.")
def main(data: str | None, seeds: int, rehearse: bool) -> None:
    if not (card := "none" if rehearse else next(iter(visible_gpus(strict=True)), None)):
        raise click.ClickException("there is no NVIDIA GPU here")
    library = os.environ.get("KERAS_BACKEND", "tensorflow" if find_spec("tensorflow") else "jax")
    env = os.environ | {"KERAS_BACKEND": library, "TEST_KERAS_BACKEND": library, "TEST_GPUS": card}
    chosen = ["-k", "test_a_builder"] if rehearse else []
    passed, tests = _run("pytest", "-q", "--tb=short", "-rfE", "tests/gpu", *chosen, env=env)
    with tempfile.TemporaryDirectory() as noise:
        if not data:
            _write_noise(Path(noise), 200 if rehearse else 50_000)
        options = [f"--data={data or noise}", *(_REHEARSAL if rehearse else [f"--seeds={seeds}"])]
        measured, figures = _run("scripts.benchmark", "gpu", *options, env=env)

    click.echo(f"\n```\n{machine()}")
    click.echo(f"GPU: {'none' if rehearse else _card_and_driver()}; Keras on {library}")
    click.echo(f"Tests: {tests[-1]}")
    click.echo(
        "".join(f"  {line}\n" for line in tests if line.startswith(("FAIL", "ERR"))), nl=False
    )
    click.echo(f"Benchmark, on {'CIFAR-10' if data else 'noise'}:")
    click.echo("\n".join(f"  {line}" for line in figures[-4 if measured else -10 :]))
    verdict = "FAILED"
    if passed and measured:
        speedup = float(re.findall(r"tunefleet is ([\d.]+)", "\n".join(figures))[0])
        verdict = f"works, at {speedup} times stock's trials an hour; the target is {_TARGET}"
    click.echo(f"{'Rehearsal on a CPU' if rehearse else 'Verdict'}: {verdict}\n```")
    sys.exit(verdict == "FAILED")


if __name__ == "__main__":
    try:
        main()
    except InputError as error:
        sys.exit(f"Error: {error}")

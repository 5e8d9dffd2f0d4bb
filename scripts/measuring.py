"""Times a command, and watches the memory of all its processes."""

import platform
import re
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import distributions
from pathlib import Path

import psutil

from cluster.study.planning.machine import cores
from trainables.hardware import best_precision


@dataclass(frozen=True)
class Measurement:
    seconds: float
    peak_bytes: int  # the sum of resident memory, so shared pages count once for each process
    output: str


def measure(command: Sequence[str], log: Path, env: Mapping[str, str] | None = None) -> Measurement:
    peak, started = 0, time.monotonic()
    with log.open("wb") as file:
        process = psutil.Popen(command, stdout=file, stderr=subprocess.STDOUT, env=env)
        while process.poll() is None:
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in family))
            with suppress(psutil.TimeoutExpired):
                process.wait(0.5)
    seconds, output = time.monotonic() - started, log.read_text()
    if process.returncode:
        raise SystemExit(f"{' '.join(command)} failed:\n{output[-2000:]}")
    return Measurement(seconds, peak, output)


def machine() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    libraries = ("tensorflow", "keras", "ray", "keras-tuner", "jax")
    installed = {found.name.lower().replace("_", "-"): found.version for found in distributions()}
    return (
        f"{cores()} cores of {named[1] if named else platform.processor()} "
        f"(tunefleet trains in {best_precision(on_gpu=False)}), "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, Python {platform.python_version()}, "
        + ", ".join(f"{name} {installed[name]}" for name in libraries if name in installed)
    )

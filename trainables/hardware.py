"""What this machine has, found without importing a framework."""

import gc
import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Hardware:
    """One trial's share of a machine."""

    threads: int
    gpus: float
    precision: str


def thread_limits(threads: int) -> dict[str, str]:
    """Variables that hold numerical libraries to a trial's share. They are read at import."""
    names = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "TF_NUM_INTRAOP_THREADS")
    return dict.fromkeys(names, str(threads)) | {"TF_NUM_INTEROP_THREADS": "1"}


def collect_garbage_rarely() -> None:
    """Importing and tracing make millions of objects, and by default a fifth of that is GC."""
    gc.set_threshold(50_000)


def gpu_capabilities() -> dict[str, float]:
    """The compute capability of each visible NVIDIA GPU, by its id in CUDA_VISIBLE_DEVICES."""
    if not shutil.which("nvidia-smi"):
        return {}
    query = ["nvidia-smi", "--query-gpu=index,uuid,compute_cap", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True, check=False)
    rows = [line.split(", ") for line in answer.stdout.splitlines() if answer.returncode == 0]
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    wanted = [index for index, _, _ in rows] if visible is None else visible.split(",")
    return {
        name: float(capability)
        for name in map(str.strip, wanted)
        for index, uuid, capability in rows
        if name == index or (name.startswith("GPU-") and uuid.startswith(name))
    }


def best_precision(on_gpu: bool) -> str:
    """16 bits where the hardware computes in them; emulated, they are far slower than 32."""
    if on_gpu:
        oldest = min(gpu_capabilities().values(), default=0)
        return "mixed_bfloat16" if oldest >= 8 else "mixed_float16" if oldest >= 7 else "float32"
    cpuinfo = Path("/proc/cpuinfo")
    flags = set(cpuinfo.read_text().split()) if cpuinfo.exists() else set()
    return "mixed_bfloat16" if flags & {"avx512_bf16", "amx_bf16"} else "float32"

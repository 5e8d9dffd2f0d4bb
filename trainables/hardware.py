"""What this machine has, found without importing a framework."""

import gc
import os
import platform
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import psutil

from trainables.errors import InputError

_ONEDNN = "TF_ENABLE_ONEDNN_OPTS"
_NO_DEVICES = 6  # an exit code of nvidia-smi
ANY_GPU = "mixed_float16"  # for GPUs that cannot be seen yet; bfloat16 needs a recent one


@dataclass(frozen=True)
class Hardware:
    """One trial's share of a machine."""

    threads: int
    gpus: float
    precision: str
    mirrored_devices: tuple[str, ...] = ()  # TensorFlow's names for its devices, if it has several
    fast_path: bool = True  # whether Keras's own kernels and settings may be replaced

    @property
    def on_one_gpu(self) -> bool:
        return bool(self.gpus) and not self.mirrored_devices


@dataclass(frozen=True)
class Gpu:
    capability: float
    mebibytes: int


def thread_limits(threads: int) -> dict[str, str]:
    """Variables that hold numerical libraries to a trial's share. They are read at import."""
    names = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "TF_NUM_INTRAOP_THREADS")
    return dict.fromkeys(names, str(threads)) | {"TF_NUM_INTEROP_THREADS": "1"}


def kernel_choices() -> dict[str, str]:
    """Variables that pick TensorFlow's fastest CPU kernels, unless the user has set them.

    TensorFlow leaves oneDNN off on a processor without AVX-512, where it is the faster too.
    """
    is_wanted = platform.machine() == "x86_64" and _ONEDNN not in os.environ
    return {_ONEDNN: "1"} if is_wanted else {}


def free_memory() -> int:
    """The available memory in bytes, capped by the container's limit."""
    return min([int(psutil.virtual_memory().available), *_memory_limits()])


def _memory_limits() -> Iterator[int]:
    """Of this process's control group and those above it, as Docker, systemd and Slurm set them."""
    own = Path("/proc/self/cgroup")
    for line in own.read_text().splitlines() if own.exists() else ():
        _, controllers, group = line.split(":", 2)
        if name := {"": "{}/memory.max", "memory": "memory/{}/memory.limit_in_bytes"}.get(
            controllers
        ):
            for level in (Path(group), *Path(group).parents):
                limit = Path(f"/sys/fs/cgroup/{name.format(level)}")
                if limit.exists() and (text := limit.read_text().strip()).isdecimal():
                    yield int(text)


def collect_garbage_rarely() -> None:
    """Importing and tracing make millions of objects, and by default a fifth of that is GC."""
    gc.set_threshold(50_000)


def visible_gpus(strict: bool = False) -> dict[str, Gpu]:
    """Each visible NVIDIA GPU or MIG slice, by its id in CUDA_VISIBLE_DEVICES.

    If strict, a broken driver is an error. Otherwise it looks like a machine with no GPU.
    """
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible == "" or not shutil.which("nvidia-smi"):
        return {}
    fields = "--query-gpu=index,uuid,compute_cap,memory.total"
    query = ["nvidia-smi", fields, "--format=csv,noheader,nounits"]
    answer = subprocess.run(query, capture_output=True, text=True, check=False)
    if strict and answer.returncode not in (0, _NO_DEVICES):
        said = (answer.stdout + answer.stderr).strip().partition("\n")[0]
        raise InputError(f"nvidia-smi failed ({said}); mend it, or use --set resources.gpus=0")
    if answer.returncode != 0:
        return {}
    rows = [line.split(", ") for line in answer.stdout.splitlines()]
    listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, check=False)
    by_default: dict[str, Gpu] = {}  # what is used if CUDA_VISIBLE_DEVICES is not set
    by_id: dict[str, Gpu] = {}
    for index, uuid, capability, memory in rows:
        card = Gpu(float(capability), int(memory) if memory.isdecimal() else 0)
        slices = _mig_slices(listing.stdout, uuid, card.capability)
        by_default |= slices or {index: card}
        # CUDA takes a card that is cut into slices to mean the first of them.
        by_id |= dict.fromkeys((index, uuid), next(iter(slices.values()), card)) | slices
    if visible is None:
        return by_default
    return {
        name: gpu
        for name in map(str.strip, visible.split(","))
        for known, gpu in by_id.items()
        if name == known or (name.startswith(("GPU-", "MIG-")) and known.startswith(name))
    }


def _mig_slices(listing: str, uuid: str, capability: float) -> dict[str, Gpu]:
    """Under its card, each has a line such as `MIG 1g.5gb Device 0: (UUID: MIG-c738...)`."""
    lines = listing.partition(uuid)[2].partition("\nGPU ")[0]
    found = re.findall(r"MIG \S*?(\d+)gb.*\(UUID: (MIG-\S+)\)", lines)
    return {name: Gpu(capability, 950 * int(size)) for size, name in found}  # sizes are rounded up


def least_mebibytes(gpus: Mapping[str, Gpu]) -> int:
    """The memory of the smallest; 0 if that is not known."""
    return min((gpu.mebibytes for gpu in gpus.values()), default=0)


def best_precision(on_gpu: bool) -> str:
    """16 bits where the hardware computes in them; emulated, they are far slower than 32."""
    if on_gpu:
        oldest = min((gpu.capability for gpu in visible_gpus().values()), default=7)
        if oldest >= 8:
            return "mixed_bfloat16"
        return ANY_GPU if oldest >= 7 else "float32"
    if os.environ.get("KERAS_BACKEND", "tensorflow") != "tensorflow":
        return "float32"  # in bfloat16 on a CPU with AMX, JAX 0.11 predicts wrongly
    cpuinfo = Path("/proc/cpuinfo")
    flags = set(cpuinfo.read_text().split()) if cpuinfo.exists() else set()
    return "mixed_bfloat16" if flags & {"avx512_bf16", "amx_bf16"} else "float32"

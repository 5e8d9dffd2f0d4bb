"""Shares this machine out among workers."""

from dataclasses import dataclass

import psutil

from cluster.config.schema import Resources
from trainables.errors import InputError
from trainables.hardware import gpu_capabilities, thread_limits

_WORKER_BYTES = 1.2e9  # TensorFlow with a small CNN


@dataclass(frozen=True)
class Shares:
    workers: int
    cpus: int
    gpus: float  # for each worker
    devices: tuple[str, ...]

    def environment(self) -> dict[str, str]:
        return thread_limits(self.cpus) | ({} if self.gpus else {"CUDA_VISIBLE_DEVICES": ""})

    def slots(self) -> list[dict[str, str]]:
        """An environment for each worker, pinned to its GPU."""
        devices = self.devices if self.gpus else ("",)
        return [
            self.environment() | {"CUDA_VISIBLE_DEVICES": devices[slot % len(devices)]}
            for slot in range(self.workers)
        ]


def cores() -> int:
    from joblib import cpu_count  # it heeds affinity and a container's quota

    return int(cpu_count())


def share_out(resources: Resources, most: int) -> Shares:
    devices = () if resources.gpus == 0 else tuple(gpu_capabilities())
    gpus = float(bool(devices)) if resources.gpus is None else resources.gpus
    if gpus and not devices:
        raise InputError(
            f"resources.gpus is {gpus:g}, but this machine shows no NVIDIA GPU; use auto"
        )
    if resources.cpus > cores():
        raise InputError(f"resources.cpus is {resources.cpus}, but this machine has {cores()}")
    gpu_slots = len(devices) * int(1 / gpus + 1e-9) if gpus else most
    if gpus and (resources.workers or 0) > gpu_slots:
        raise InputError(
            f"resources.workers is {resources.workers}, but the GPUs have room for {gpu_slots}; "
            "lower resources.gpus to share each card"
        )
    memory_slots = max(1, int(psutil.virtual_memory().available / _WORKER_BYTES))
    workers = resources.workers or min(cores() // resources.cpus, gpu_slots, memory_slots)
    return Shares(min(workers, most), resources.cpus, gpus, devices)


def take_as_given(resources: Resources, most: int) -> Shares:
    """For a chief, whose workers each share out a machine of their own."""
    return Shares(min(resources.workers or 1, most), resources.cpus, resources.gpus or 0, ())

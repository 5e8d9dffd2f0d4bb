"""Shares this machine out among workers."""

import math
from dataclasses import dataclass, replace

from cluster.backends.capacity import Node, gpu_share, packing
from cluster.config.schema import MOST_TRIALS, Config
from cluster.worker.tasks.table import task_of
from trainables.data.images import DataShape
from trainables.errors import InputError
from trainables.hardware import free_memory, least_mebibytes, thread_limits, visible_gpus

_WORKER_BYTES = 1.2e9  # TensorFlow with a small CNN
_SMALL_PIXELS = 64 * 64


@dataclass(frozen=True)
class Shares:
    workers: int
    cpus: int
    gpus: float  # for each worker
    devices: tuple[str, ...] = ()

    def at_most(self, workers: int) -> Shares:
        return replace(self, workers=min(self.workers, workers))

    def environment(self) -> dict[str, str]:
        return thread_limits(self.cpus) | {
            "CUDA_VISIBLE_DEVICES": ",".join(self.devices if self.gpus else ())
        }

    def slots(self) -> list[dict[str, str]]:
        """An environment for each worker, pinned to its GPUs."""
        each = math.ceil(self.gpus)
        places = (range(slot * each, (slot + 1) * each) for slot in range(self.workers))
        pinned = (",".join(self.devices[n % len(self.devices)] for n in place) for place in places)
        return [self.environment() | {"CUDA_VISIBLE_DEVICES": ids} for ids in pinned]


def cores() -> int:
    from joblib import cpu_count  # it heeds affinity and a container's quota

    return int(cpu_count())


def memory_slots(array_bytes: int = 0) -> int:
    """How many processes with Keras, and arrays of this size, the free memory holds."""
    return max(1, int(free_memory() / (_WORKER_BYTES + array_bytes)))


def is_small(config: Config, shape: DataShape | None) -> bool:
    """Whether several trials may share a GPU. The size of users' own models is not known."""
    # Data that has not been read is known to be small only if it is one of the named sets.
    small = math.prod(shape.image[:2]) <= _SMALL_PIXELS if shape else not config.data_path
    return task_of(config).built_in is not None and small and config.model != "pretrained"


def most_packed(config: Config, shape: DataShape | None, trials: int, cards: int) -> int:
    return packing(config.resources, trials, cards) if is_small(config, shape) else 1


def share_out(config: Config, shape: DataShape | None, trials: int = MOST_TRIALS) -> Shares:
    asked = config.resources
    found = {} if asked.gpus == 0 else visible_gpus(strict=True)
    node = Node(cores(), len(found), gpu_mebibytes=least_mebibytes(found))
    gpus = gpu_share(asked, [node], most_packed(config, shape, trials, node.gpus))
    # More workers than cores is only slow, but more than the GPUs hold runs out of memory.
    if gpus and min(asked.workers or 0, trials) > (room := Node(10**9, node.gpus).slots(1, gpus)):
        raise InputError(
            f"resources.workers is {asked.workers}, but the GPUs have room for {room}; "
            "lower resources.gpus to share each card"
        )
    workers = asked.workers or min(node.slots(asked.cpus, gpus), memory_slots())
    return Shares(workers, asked.cpus, gpus, tuple(found))

"""How many trials fit on some machines, and what share of a GPU each gets."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from cluster.config.schema import Resources
from trainables.errors import InputError

_MOST_PACKED = 4
_PACKED_MEBIBYTES = 3000  # for a CUDA context, the images and a small model


@dataclass(frozen=True)
class Node:
    cpus: int
    gpus: int = 0
    count: int = 1
    gpu_mebibytes: int = 0  # of its smallest card; 0 if that is not known

    def slots(self, cpus: int, gpus: float) -> int:
        """The trials that one such node holds. A fraction never spans two GPUs."""
        if not gpus:
            return self.cpus // cpus
        by_gpu = self.gpus * int(1 / gpus + 1e-9) if gpus < 1 else self.gpus // int(gpus)
        return min(self.cpus // cpus, by_gpu)

    def trials_per_card(self, cpus: int) -> int:
        """A small model leaves most of a GPU idle, but each trial needs cores and memory too."""
        by_memory = self.gpu_mebibytes // _PACKED_MEBIBYTES if self.gpu_mebibytes else _MOST_PACKED
        return max(1, min(_MOST_PACKED, self.cpus // self.gpus // cpus, by_memory))


def slots(nodes: Iterable[Node], cpus: int, gpus: float) -> int:
    return sum(node.count * node.slots(cpus, gpus) for node in nodes)


def cards(nodes: Iterable[Node]) -> int:
    return sum(node.count * node.gpus for node in nodes)


def packing(resources: Resources, trials: int, card_count: int) -> int:
    """The most trials on a card that leaves no card idle. Ray fills one before it uses the next."""
    if resources.workers:  # all of them must fit
        return math.ceil(min(resources.workers, trials) / max(1, card_count))
    return max(1, trials // max(1, card_count))


def gpu_share(resources: Resources, nodes: Sequence[Node], most_packed: int) -> float:
    """Resolves auto, and refuses a request that no node can meet."""
    share = resources.gpus
    if share is None:
        fitting = [node.trials_per_card(resources.cpus) for node in nodes if node.gpus]
        share = 1 / min(most_packed, *fitting) if fitting else 0
    if not slots(nodes, resources.cpus, share):
        offers = sorted({f"{node.cpus} CPUs and {node.gpus} NVIDIA GPUs" for node in nodes})
        raise InputError(
            f"resources: a trial needs cpus: {resources.cpus} and gpus: {share:g} on one machine, "
            f"but there is only {'; or '.join(offers)}"
        )
    return share


def places(workers: int, gpus: float) -> int:
    """The fewest places that so many workers of a machine fill: its GPUs, or else itself."""
    return math.ceil(workers * min(1, gpus) - 1e-9) if gpus else min(1, workers)

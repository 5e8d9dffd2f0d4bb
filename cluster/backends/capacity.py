"""How many trials fit on some machines, and what share of a GPU each gets."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from cluster.config.schema import Resources
from trainables.errors import InputError

_MOST_PACKED = 4


@dataclass(frozen=True)
class Node:
    cpus: int
    gpus: int = 0
    count: int = 1

    def slots(self, cpus: int, gpus: float) -> int:
        """The trials that one such node holds. A fraction never spans two GPUs."""
        if not gpus:
            return self.cpus // cpus
        by_gpu = self.gpus * int(1 / gpus + 1e-9) if gpus < 1 else self.gpus // int(gpus)
        return min(self.cpus // cpus, by_gpu)


def slots(nodes: Iterable[Node], cpus: int, gpus: float) -> int:
    return sum(node.count * node.slots(cpus, gpus) for node in nodes)


def gpu_share(resources: Resources, nodes: Sequence[Node], small_model: bool) -> float:
    """Resolves auto, and refuses a request that no node can meet."""
    share = resources.gpus
    if share is None:
        fed = [node.cpus // node.gpus // resources.cpus for node in nodes if node.gpus]
        # A small model leaves most of a GPU idle, but each trial needs its cores too.
        share = 1 / max(1, min(_MOST_PACKED if small_model else 1, *fed)) if fed else 0
    if not slots(nodes, resources.cpus, share):
        offers = sorted({f"{node.cpus} CPUs and {node.gpus} NVIDIA GPUs" for node in nodes})
        raise InputError(
            f"resources: a trial needs cpus: {resources.cpus} and gpus: {share:g} on one machine, "
            f"but there is only {'; or '.join(offers)}"
        )
    return share

"""Where a run's trials train: on this machine, on a Ray cluster, or on a chief's workers."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Protocol

from cluster.backends import capacity
from cluster.backends.capacity import Node
from cluster.backends.keras_tuner import launch as keras_tuner
from cluster.backends.keras_tuner.endpoint import Endpoint
from cluster.backends.ray_tune import callback_transfer
from cluster.backends.ray_tune import launch as ray_tune
from cluster.config.schema import DEFAULT_TRIALS, MOST_TRIALS, Config
from cluster.processes import Log, with_template
from cluster.study.planning import machine
from cluster.study.planning.machine import Shares
from cluster.worker.context import Job
from cluster.worker.tasks.table import task_of
from trainables.data.images import DataShape
from trainables.errors import InputError
from trainables.hardware import ANY_GPU, best_precision, visible_gpus


class Running(Protocol):
    """A backend's processes, while they search."""

    scratch: str  # that of the coordinator's process

    def done(self, timeout: float = 0) -> bool: ...
    def result(self) -> Any: ...
    def close(self) -> None: ...


class Launcher:
    """Starts the backend on this machine. Its subclasses start it elsewhere."""

    is_remote = False
    note = ""

    def __init__(self, callbacks: Sequence[object] = ()) -> None:
        self._callbacks = callbacks

    def check_callbacks(self, config: Config) -> None:
        if not self._callbacks:
            return
        if config.backend != "ray":
            raise InputError(
                f"callbacks: Ray Tune calls them, but backend is {config.backend}; "
                "set backend: ray, or follow the study with an observer"
            )
        callback_transfer.pack(self._callbacks)

    def shares(self, config: Config, shape: DataShape | None, trials: int = MOST_TRIALS) -> Shares:
        return machine.share_out(config, shape, trials)

    def precision(self, shares: Shares) -> str:
        return best_precision(on_gpu=bool(shares.gpus))

    def warm_up(self, config: Config) -> None:
        """Load the backend, on a guess at the shares, while the plan is still being made."""
        if self.is_remote:
            return
        shares = self.shares(config, None).at_most(config.search.trials or DEFAULT_TRIALS)
        if config.backend == "keras_tuner":
            keras_tuner.warm_up(shares.slots())
        else:
            ray_tune.warm_up(_for_local_ray(config, shares))

    def launch(self, job: Job, config: Config, shares: Shares, log: Log) -> Running:
        if config.backend == "keras_tuner":
            return keras_tuner.LocalFleet(job, shares.slots(), log)
        return ray_tune.launch(job, None, _for_local_ray(config, shares), log, self._callbacks)


def _for_local_ray(config: Config, shares: Shares) -> dict[str, str]:
    env = shares.environment()
    return with_template(env) if task_of(config).is_keras_model else env


class ChiefLauncher(Launcher):
    """Each worker shares out a machine of its own, so this one's size does not matter."""

    is_remote = True

    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__()
        endpoint.require_safe_to_serve()
        self._endpoint, self.note = endpoint, f"waiting for workers on {endpoint.address}"

    def shares(self, config: Config, shape: DataShape | None, trials: int = MOST_TRIALS) -> Shares:
        asked = config.resources
        # Under auto, a chief with a GPU takes its workers to be like itself.
        gpus = float(bool(visible_gpus())) if asked.gpus is None else asked.gpus
        return Shares(asked.workers or 1, asked.cpus, gpus)

    def precision(self, shares: Shares) -> str:
        """The chief's processor tells nothing of the workers, which may even have GPUs."""
        return super().precision(shares) if shares.gpus else "float32"

    def launch(self, job: Job, config: Config, shares: Shares, log: Log) -> Running:
        return keras_tuner.launch_chief(job, self._endpoint, shares.environment(), log)


class RayClusterLauncher(Launcher):
    is_remote = True

    def __init__(self, address: str, callbacks: Sequence[object] = ()) -> None:
        super().__init__(callbacks)
        if "://" in address:
            raise InputError(
                "--address takes auto or HOST:PORT, on a node of the cluster; "
                "from elsewhere, use `ray job submit`"
            )
        self._address = address

    @cached_property
    def _survey(self) -> tuple[list[Node], list[tuple[Node, str, str]]]:
        return ray_tune.survey(self._address)

    def shares(self, config: Config, shape: DataShape | None, trials: int = MOST_TRIALS) -> Shares:
        if config.backend != "ray":
            raise InputError("backend: --address is for ray; keras_tuner has `chief` and `worker`")
        promised, live = self._survey[0], [node for node, *_ in self._survey[1]]
        cpus = config.resources.cpus
        cards = max(map(capacity.cards, (live, promised)))
        packed = machine.most_packed(config, shape, trials, cards)
        gpus = capacity.gpu_share(config.resources, live + promised, packed)
        if not capacity.slots(live, cpus, gpus):
            self.note = (
                f"waiting for the autoscaler to start a node with {cpus} CPUs and {gpus:g} GPUs"
            )
        room = max(capacity.slots(nodes, cpus, gpus) for nodes in (live, promised))
        return Shares(config.resources.workers or room, cpus, gpus)

    def precision(self, shares: Shares) -> str:
        """The best that all the nodes agree on; one that is safe, if none is up yet."""
        found = {
            on_gpu if shares.gpus else on_cpu
            for node, on_cpu, on_gpu in self._survey[1]
            if node.slots(shares.cpus, shares.gpus)
        }
        if len(found) == 1:
            return found.pop()
        return ANY_GPU if shares.gpus and "float32" not in found else "float32"

    def launch(self, job: Job, config: Config, shares: Shares, log: Log) -> Running:
        return ray_tune.launch(job, self._address, {}, log, self._callbacks)

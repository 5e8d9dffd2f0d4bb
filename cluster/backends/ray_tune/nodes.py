"""The nodes of a Ray cluster: those that are up, and those that an autoscaler may start."""

import os
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import ray
from pydantic import TypeAdapter, ValidationError
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
from ruamel.yaml import YAML

from cluster.backends.capacity import Node, places, slots
from cluster.errors import StudyError
from cluster.store import proof
from cluster.store.directory import Store
from cluster.worker.context import Job
from trainables.errors import ExplainedError, InputError
from trainables.hardware import best_precision, least_mebibytes, visible_gpus

_JOINING_SECONDS = 60
_EMPTY_MINUTES = 30
_KINDS = TypeAdapter(list[dict[str, Any]])
_LAUNCHER_FILE = "~/ray_bootstrap_config.yaml"  # where `ray up` leaves its config on the head


def connect(address: str) -> None:
    try:
        ray.init(address=address)
    except Exception as error:  # Ray has a type of its own for each way to fail
        raise StudyError(f"cannot join the Ray cluster at {address}: {error}") from error


def _alive() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]


def _shape(resources: Mapping[str, float], count: int = 1) -> Node:
    return Node(int(resources.get("CPU", 0)), int(resources.get("GPU", 0)), count)


def _launcher() -> dict[str, Any]:
    path = Path(_LAUNCHER_FILE).expanduser()
    return YAML(typ="safe", pure=True).load(path) if path.exists() else {}


def autoscaled() -> list[Node]:
    """Ray cannot be asked, so this reads the launcher's config, or a variable under KubeRay."""
    try:
        kinds = _KINDS.validate_json(os.environ.get("TUNEFLEET_AUTOSCALED", "[]"))
    except ValidationError:
        example = '[{"resources": {"CPU": 16, "GPU": 4}, "max_workers": 4}]'
        raise InputError(f"TUNEFLEET_AUTOSCALED must look like {example}") from None
    kinds += _launcher().get("available_node_types", {}).values()
    found = [_shape(kind.get("resources", {}), kind.get("max_workers", 0)) for kind in kinds]
    return [node for node in found if node.count and node.cpus]


def _run_on(node: Mapping[str, Any], function: Any, *args: Any) -> Any:
    place = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
    # One call for each process, so that no reused worker keeps this call's environment.
    return (
        ray.remote(num_cpus=0, max_calls=1)(function)
        .options(scheduling_strategy=place)
        .remote(*args)
    )


def _answer(node: str, answer: Any) -> Any:
    """The result of a task on a node, or None if the node has just left."""
    try:
        return ray.get(answer)
    except RayTaskError as error:
        raise StudyError(f"node {node} cannot run tunefleet: {error.cause}") from error
    except RayError:
        return None


def _hardware() -> tuple[str, str, int]:
    """The best precision on CPU and on GPU, and the smallest card's memory."""
    os.environ.pop("CUDA_VISIBLE_DEVICES", None)  # this task was given no GPU, but looks at all
    return (
        best_precision(on_gpu=False),
        best_precision(on_gpu=True),
        least_mebibytes(visible_gpus()),
    )


def survey(address: str) -> tuple[list[Node], list[tuple[Node, str, str]]]:
    """What may be started; and each live node, with its best precision on CPU and on GPU."""
    connect(address)
    # A user's own machines join some seconds after `ray up`, and only then show their GPUs.
    expected = 1 + len(_launcher().get("provider", {}).get("worker_ips", []))
    deadline = time.monotonic() + _JOINING_SECONDS
    while len(_alive()) < expected and time.monotonic() < deadline:
        time.sleep(0.5)
    asked = [(node, _run_on(node, _hardware)) for node in _alive()]
    answers = []
    for node, answer in asked:
        if hardware := _answer(node["NodeManagerHostname"], answer):
            on_cpu, on_gpu, mebibytes = hardware
            shape = replace(_shape(node["Resources"]), gpu_mebibytes=mebibytes)
            answers.append((shape, on_cpu, on_gpu))
    return autoscaled(), answers


def _offer_proof(location: str, name: str, env: Mapping[str, str]) -> str:
    """Write a file to the study, for the driver to find. Returns the error, or an empty string."""
    os.environ.update(env)
    try:
        proof.offer(Store(location, on_outage=print), name)
    except ExplainedError as error:
        return str(error)
    return ""


class ClusterMonitor:
    """Follows a cluster as it grows and shrinks. Each node must prove that it sees the study."""

    def __init__(self, job: Job, cpus: int, env: Mapping[str, str]) -> None:
        self._job, self._cpus, self._env = job, cpus, env
        self._store = Store(job.location, on_outage=print)
        self._promised = slots(autoscaled(), cpus, job.gpus)
        self._known: set[str] = set()
        self._pending: dict[Any, str] = {}
        self.live_slots, self.live_places, self._had_room = 0, 0, time.monotonic()
        self._look(timeout=_JOINING_SECONDS)

    def room(self) -> int:
        """The trials to keep open. Those beyond the live nodes make an autoscaler add more."""
        if time.monotonic() - self._looked > 1:
            self._look(timeout=0)
        return max(self.live_slots + 1, self._promised)

    def _look(self, timeout: float) -> None:
        self.live_slots = self.live_places = 0
        for node in _alive():
            room = _shape(node["Resources"]).slots(self._cpus, self._job.gpus)
            self.live_slots += room
            self.live_places += places(room, self._job.gpus)
            if room and node["NodeID"] not in self._known:
                self._known.add(node["NodeID"])
                # The id tells apart nodes that share a host.
                name = f"{node['NodeManagerHostname']} (Ray id {node['NodeID'][:8]})"
                task = _run_on(node, _offer_proof, self._job.location, name, self._env)
                self._pending[task] = name
        if self._pending:
            ready, _ = ray.wait([*self._pending], num_returns=len(self._pending), timeout=timeout)
            for answer in ready:
                self._check_proof(self._pending.pop(answer), answer)
        self._looked = time.monotonic()
        if self.live_slots:
            self._had_room = self._looked
        elif self._looked - self._had_room > _EMPTY_MINUTES * 60:
            raise StudyError(
                f"for {_EMPTY_MINUTES} minutes the cluster has had no node with {self._cpus} CPUs "
                f"and {self._job.gpus:g} GPUs; see the autoscaler's log and your quota"
            )

    def _check_proof(self, name: str, answer: Any) -> None:
        problem = _answer(name, answer)
        if problem:
            raise StudyError(problem if "cannot see" in problem else f"node {name}: {problem}")
        if problem is not None:
            proof.require(self._store, name)

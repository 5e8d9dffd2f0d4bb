"""What a worker sets up once and uses for every trial: the store, the data and the user's code."""

import os
import socket
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from threadpoolctl import threadpool_limits

from cluster.errors import StudyError
from cluster.store import images, proof
from cluster.store.background import Background
from cluster.store.directory import Store
from cluster.store.records import Trial
from cluster.worker.data import study_data
from cluster.worker.tasks.table import task_of
from trainables.data.splits import Divided, SearchData
from trainables.errors import InputError
from trainables.fast_path import xla_cache
from trainables.hardware import Hardware, kernel_choices, thread_limits
from trainables.protocol import TrialContext
from trainables.training.repeats import Repeats, seed_of
from trainables.user_code import describe

if TYPE_CHECKING:
    from cluster.worker.tasks.choices import Choices


@dataclass(frozen=True)
class Job:
    """Points a process at a run. The locations may hold credentials, which the store does not."""

    location: str
    run: int
    data_path: str | None
    gpus: float = 0  # the process's share
    uses_shared_images: bool = False  # from the store, since this machine may not have its own


class WorkerContext:
    def __init__(self, job: Job) -> None:
        self.store = Store(job.location, on_outage=print)
        proof.require_study(self.store)
        self.background = Background(self.store.files, threads=2)
        self.run = self.store.run(job.run)
        self.config = self.run.config
        self.task = task_of(self.config)
        self.worker = f"{socket.gethostname()}:{os.getpid()}"
        self.user_files: list[Path] = []
        self.has_gpu = bool(job.gpus)
        self._job = job

    def set_up(self) -> None:
        """Raises StudyError if this machine cannot train any trial."""
        try:
            _ = self.hardware, self.data
            if self.task.is_keras_model:
                _import_keras()  # here, so that it counts against no epoch
            _ = self.code
        except InputError as error:
            raise StudyError(f"on {socket.gethostname()}: {error}") from error

    @cached_property
    def data(self) -> Divided | None:
        if self.config.data is None or self.run.data is None:
            return None
        data = self.config.data.model_copy(update={"path": self._job.data_path})
        if self._job.uses_shared_images:
            images.fetch_shared_images(self.store, self.run.data.fingerprint)
        return study_data(data, self.config.seed, self.run.data)

    def trainables(self, trial: Trial, choices: Choices | None) -> Repeats:
        """The trial, once for each repeat and fold."""
        folds: Sequence[SearchData | None] = self.data.folds if self.data else [None]
        if self.run.is_refit:
            folds = [fold and fold.pooled() for fold in folds[:1]]
        repeats = range(trial.first_repeat, trial.first_repeat + self.config.search.repeats)
        trainings = [
            TrialContext(seed_of(self.config.seed, repeat), self.config.search.max_epochs, data)
            for repeat in repeats
            for data in folds
        ][: self.run.trainings]
        return Repeats([self.task.trainable(self, trial, choices, each) for each in trainings])

    @cached_property
    def hardware(self) -> Hardware:
        threads, gpus = self.config.resources.cpus, self._job.gpus
        os.environ.update(thread_limits(threads) | kernel_choices())
        threadpool_limits(threads)  # NumPy is loaded already
        if not gpus:
            os.environ.update(CUDA_VISIBLE_DEVICES="", PJRT_NPROC=str(threads))  # JAX's threads
        mirrors = self._claim_gpus(gpus) if gpus else ()
        return Hardware(threads, gpus, self.run.findings.precision, mirrors, self.config.fast_path)

    def _claim_gpus(self, gpus: float) -> tuple[str, ...]:
        memory = gpus * 0.85 if gpus < 1 else None  # each process's CUDA context needs room too
        if memory:
            os.environ["XLA_PYTHON_CLIENT_MEM_FRACTION"] = str(memory)
        if not self.task.is_keras_model:
            os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] = "true"
            return ()
        if self.config.fast_path:
            xla_cache.use(os.environ["KERAS_BACKEND"])
        if os.environ["KERAS_BACKEND"] != "tensorflow":
            if gpus > 1:
                raise InputError("a trial on several GPUs needs KERAS_BACKEND=tensorflow")
            if os.environ["KERAS_BACKEND"] == "jax":
                _require_jax_on_a_gpu()
            return ()
        from trainables.training.devices import claim_gpus

        if len(devices := claim_gpus(memory)) < gpus:
            raise InputError(
                "TensorFlow cannot use the GPU; install tunefleet's cuda extra, or train on "
                "the CPU with --set resources.gpus=0"
            )
        return devices if gpus > 1 else ()

    @cached_property
    def code(self) -> Any:
        source = self.store.source(self.run)
        root = Path(self.config.code[0]).parent if self.config.code else Path()
        # The originals, if unchanged, since they may read other files that lie beside them.
        if not all(_holds(root / name, content) for name, content in source.items()):
            root = Path(tempfile.mkdtemp(prefix="source-"))
            for name, content in source.items():
                (root / name).parent.mkdir(parents=True, exist_ok=True)
                (root / name).write_bytes(content)
        self.user_files = [root / name for name in source]
        return self.task.load_code(root, source, self.run.shape)


def _require_jax_on_a_gpu() -> None:
    """Without its CUDA plugin, JAX falls back to the CPU."""
    if import_module("jax").default_backend() != "gpu":
        raise InputError(
            "JAX cannot use the GPU; install it with CUDA, or train on the CPU with "
            "--set resources.gpus=0"
        )


def _import_keras() -> None:
    try:
        import_module("trainables.training.classifier")
    except Exception as error:
        raise InputError(f"Keras fails with {describe(error, ())}") from error


def _holds(path: Path, content: bytes) -> bool:
    return path.is_file() and path.read_bytes() == content

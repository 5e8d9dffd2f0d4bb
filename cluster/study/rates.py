"""The learning-rate range test. It needs a config, and stores nothing."""

from collections.abc import Mapping
from typing import Any

from cluster import processes
from cluster.analysis.rates import RateTest
from cluster.study.observer import Observer
from cluster.study.planning import machine
from cluster.study.planning.plan import ConfigSource, reading
from cluster.worker.data import load_data
from cluster.worker.tasks.table import task_of
from trainables.errors import InputError
from trainables.hardware import Hardware, best_precision, thread_limits


def lr_find(
    config: ConfigSource,
    overrides: Mapping[str, Any] | None = None,
    observer: Observer | None = None,
    *,
    steps: int | None = None,
) -> RateTest:
    """Train at a rising rate, with each searched parameter in the middle of its range."""
    observer = observer or Observer()
    if steps is not None and not 50 <= steps <= 100_000:
        raise InputError(f"--steps is {steps}, but it must be from 50 to 100,000")
    with reading(config, overrides) as loaded:
        task = task_of(loaded)
        if not (task.is_keras_model and loaded.data):
            raise InputError("lr-find needs a model; a trainable's loop is its own")
        space = task.space({})
        params = space.choose(lambda name: space.domains[name].middle())
        cached = load_data(loaded.data, loaded.seed, observer.working).cached
        shares = machine.share_out(loaded, cached.shape)
        # A builder may not work in 16 bits, and a few hundred steps do not need them.
        best = best_precision(on_gpu=bool(shares.gpus))
        best = "float32" if not task.built_in or not loaded.fast_path else best
        precision = best if loaded.precision == "auto" else loaded.precision
        observer.working("raising the learning rate")
        threads = machine.cores()  # it is the only training
        hardware = Hardware(threads, min(1, shares.gpus), precision, fast_path=loaded.fast_path)
        found = processes.call(
            "cluster.worker.rate_sweep:sweep",
            *(loaded, params, hardware, steps),
            env=shares.slots()[0] | thread_limits(threads),
            log=lambda line: None,
        )
    return RateTest.of(*found)

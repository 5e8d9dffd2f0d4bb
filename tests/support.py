"""A user's working directory, and a backend that needs no processes."""

import io
import json
import os
import shutil
import socket
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from cluster import study
from cluster.store.directory import Store
from scripts.pretend_gpus import write_nvidia_smi
from trainables.data import named
from trainables.data.images import TEST, TRAINING
from trainables.data.splits import Split

ROOT = Path(__file__).parents[1]
TOY = {"trainable": "toy.py:Toy", "space": {"x": {"min": 0.0, "max": 1.0}}}
DIGITS = {"trainable": None, "data": {"dataset": "digits", "limit": 600, "validation": 0.25}}


class Project:
    def __init__(self, folder):
        self.folder, self.study = folder, folder / "runs/s"
        self.steps_before_kill = None
        self._started = []
        for name in ("toy.py", "builders.py"):
            shutil.copy(ROOT / "tests/code" / name, folder)

    def configure(self, **keys):
        config = {"name": "s", **TOY, "resources": {"workers": 2}, **keys}
        (self.folder / "s.yaml").write_text(json.dumps(config))

    def run(self, **overrides):
        return study.run("s.yaml", {k.replace("__", "."): v for k, v in overrides.items()})

    def start(self, *words, **env):
        process = psutil.Popen(
            [sys.executable, "-m", "tunefleet", *map(str, words)],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            env=os.environ | env,
        )
        self._started.append(process)
        return process

    def finish(self, process, code=0):
        process.out, process.err = process.communicate(timeout=240)
        assert process.returncode == code, process.err + self.log()[-3000:]
        return process

    def cli(self, *words, code=0, **env):
        return self.finish(self.start(*words, **env), code)

    def results(self, name="s"):
        return study.results(self.folder / "runs" / name)

    def trials(self):
        store = Store(str(self.study))
        run = store.last_run()
        return list(store.trials(run.since).values()) if run else []

    def ledger(self):
        path = self.folder / "ledger"
        return [line.split() for line in path.read_text().splitlines()] if path.exists() else []

    def repeats(self):
        """How many times the toy began an epoch that it had begun before."""
        return sum(n - 1 for n in Counter(tuple(row[1:]) for row in self.ledger()).values())

    def checkpoints(self):
        return sorted((self.study / "checkpoints").glob("*"))

    def log(self):
        return "".join(path.read_text() for path in sorted(self.study.glob("logs/*")))

    def leftovers(self):
        """Live processes that were started for this project."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                ours = process.environ().get("TOY_FOLDER") == str(self.folder)
                if ours and process.pid != os.getpid():
                    found.append(process)
        return found

    def close(self):
        for process in self._started:
            if process.poll() is None:
                process.kill()
                process.communicate()


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return found


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def assert_toy_curves(results):
    for result in results:
        total, expected = 0.0, []
        for _ in range(result.epochs):
            expected.append(total := total + result.params["x"])
        assert [epoch["val_accuracy"] for epoch in result.history] == expected


def call_directly(target, *args, **how):
    return resolve_name(target)(*args)


class KilledError(BaseException):
    pass


class InProcess:
    """Workers take turns. A planned kill falls between a commit and its report."""

    scratch = "/nonexistent"

    def __init__(self, driver, project):
        self._job, self._project = replace(driver._job, gpus=driver._run.gpus), project

    def done(self, timeout=0):
        return True

    def close(self):
        pass

    def result(self):
        from cluster.backends.coordinator import Coordinator
        from cluster.search.schedulers.table import SCHEDULERS
        from cluster.worker.context import WorkerContext
        from cluster.worker.runner import TrialRunner

        context = WorkerContext(self._job)
        schedulers = SCHEDULERS
        if context.config.backend == "ray":
            from cluster.backends.ray_tune.schedulers import RAY_SCHEDULERS as schedulers  # noqa: N811
        coordinator = Coordinator(context.store, context.run, schedulers)
        busy, steps = [], 0
        while not coordinator.is_over():
            while len(busy) < context.run.workers and (n := coordinator.next_trial()) is not None:
                busy.append(TrialRunner(context, n, coordinator.hand_over(n)))
            if busy:
                (runner := busy.pop(0)).step()
                if (steps := steps + 1) == self._project.steps_before_kill:
                    raise KilledError
                if coordinator.report(runner.trial.number, runner.committed):
                    busy.append(runner)


def encoded(pixels):
    Image.fromarray(pixels).save(content := io.BytesIO(), "png")
    return content.getvalue()


def write_parquet(path, images, labels, names=None):
    cells = [{"bytes": i if isinstance(i, bytes) else encoded(i), "path": None} for i in images]
    table = pa.table({"img": cells, "label": list(labels)})
    if names:
        about = {"info": {"features": {"label": {"names": names, "_type": "ClassLabel"}}}}
        table = table.replace_schema_metadata({"huggingface": json.dumps(about)})
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path)


def given(cached, split):
    """The images that the files themselves put in a split."""
    side = {"train": TRAINING, "validation": 0, "test": TEST}[split]
    return Split(cached.whole, np.flatnonzero(cached.rows.given == side))


def digits():
    """Their pixels and labels."""
    part = named.digits()
    return next(iter(part.images.read())), np.array(part.labels)


def write_digits(folder):
    """The digits as Parquet, with a test split, which is returned."""
    pixels, labels = digits()
    images = pixels[..., 0]
    write_parquet(folder / "train-0.parquet", images[:900], labels[:900])
    write_parquet(folder / "test-0.parquet", images[900:1200], labels[900:1200])
    return pixels[900:1200], labels[900:1200]


def pretend_cards(project, monkeypatch, count, mebibytes=24000, listing=""):
    write_nvidia_smi(project.folder, count, mebibytes, listing)
    monkeypatch.setenv("PATH", f"{project.folder}:{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    return project


def save_backbone(path, width=16, scales=True):
    import keras
    from keras import layers

    keras.utils.set_random_seed(0)
    x = inputs = keras.Input((None, None, 3))
    x = layers.Rescaling(1 / 255)(x) if scales else x
    for filters in (16, width, 32):
        x = layers.BatchNormalization()(layers.Conv2D(filters, 3, 2, "same")(x))
        x = layers.Add()([x, layers.Conv2D(filters, 3, padding="same", activation="relu")(x)])
    keras.Model(inputs, layers.Dropout(0.5)(x)).save(path)

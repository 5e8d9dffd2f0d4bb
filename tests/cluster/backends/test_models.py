"""Real Keras models give the same numbers on either backend, paused or not, killed or not."""

import re
import shutil
import subprocess
import sys
import zipfile

import numpy as np
import psutil
import pytest

from tests.support import DIGITS, ROOT, is_alive, wait_for, write_digits

NOISY = {"dropout": 0.2, "flip": True, "shift": 1, "blocks": 1, "width": 8, "batch_size": 32}
LOAD = """
import sys, numpy, keras
sys.modules.update(cluster=None, trainables=None)  # as if tunefleet were not installed
model, test = keras.models.load_model("model.keras"), numpy.load("test.npz")
output = model.predict(test["images"], verbose=0)
assert output.dtype == "float32" and numpy.allclose(output.sum(axis=1), 1, atol=1e-5)
assert {layer.compute_dtype for layer in model._flatten_layers()} == {"float32"}
print(f"{numpy.mean(output.argmax(axis=1) == test['labels']):.4f}")
"""


def curves(results):
    return {result.params["learning_rate"]: result.history for result in results}


def winning_weights(project, name):
    winner = project.results(name)[0]
    pattern = f"runs/{name}/checkpoints/{winner.trial:05}-{winner.best_epoch:04}-*"
    with zipfile.ZipFile(next(project.folder.glob(pattern))).open("weights.npz") as file:
        return [array.tobytes() for array in np.load(file).values()]


def test_a_trial_paused_by_hyperband_matches_an_unbroken_one_and_exports_its_accuracy(project):
    images, labels = write_digits(project.folder / "digits")
    project.configure(
        trainable=None,
        data={"path": "digits"},
        model="fast_cnn",
        space=NOISY | {"learning_rate": [0.002, 0.004, 0.008, 0.016], "test_flip": True},
        search={"sampler": "grid", "scheduler": "hyperband", "max_epochs": 2, "reduction": 2},
        resources={"workers": 1},
    )
    done = project.cli("run", "s.yaml")
    # Two trials share the second bracket. With one worker, the first must pause for the second.
    resumed = [t for t in project.trials() if len({epoch.attempt for epoch in t.epochs}) > 1]
    assert resumed
    straight = ["name=straight", "backend=keras_tuner", "search.scheduler=none"]
    project.cli("run", "s.yaml", *(f"--set={setting}" for setting in straight))
    unbroken = curves(project.results("straight"))
    for rate, curve in curves(project.results()).items():
        assert curve == unbroken[rate][: len(curve)]

    project.cli("export", "runs/s", "-o", "model.keras")
    np.savez("test.npz", images=images, labels=labels)
    loaded = subprocess.run(
        [sys.executable, "-c", LOAD], capture_output=True, text=True, check=True
    )
    assert loaded.stdout.strip() == re.search(r"Test accuracy: (\S+)", done.out)[1]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")
def test_a_forked_worker_is_replaced_when_killed_and_ends_with_its_driver(project, backend):
    search = {"scheduler": "none", "max_epochs": 10_000}
    project.configure(**DIGITS, backend=backend, model="mlp", space={}, search=search)
    driver = project.start("run", "s.yaml")

    def worker(other_than):
        busy = [t.worker for t in project.trials() if t.epochs and t.worker]
        return next((pid for w in busy if (pid := int(w.split(":")[-1])) != other_than), None)

    first = psutil.Process(wait_for(lambda: worker(None)))
    assert "--template" in (template := first.parent()).cmdline()
    first.kill()
    assert psutil.Process(wait_for(lambda: worker(first.pid))).parent() == template
    family = driver.children(recursive=True)
    driver.kill()
    wait_for(lambda: not any(map(is_alive, family)), 10)


def test_a_keras_that_cannot_be_imported_fails_the_run_with_the_cause(project, backend):
    project.configure(**DIGITS, backend=backend, model="mlp", space={})
    assert "nonesuch" in project.cli("run", "s.yaml", code=1, KERAS_BACKEND="nonesuch").err


@pytest.mark.long
def test_a_study_killed_three_times_ends_with_the_same_curves_and_weights(project):
    space = NOISY | {"learning_rate": [0.001, 0.003, 0.01], "batch_norm": True, "batch_size": 4}
    search = {"sampler": "grid", "scheduler": "none", "max_epochs": 5}
    project.configure(**DIGITS, model="cnn", space=space, search=search)
    project.cli("run", "s.yaml", "--set", "name=calm")
    for backend in ("ray", "keras_tuner", "ray"):
        before = sum(len(trial.epochs) for trial in project.trials())
        driver = project.start("run", "s.yaml", "--set", f"backend={backend}")
        wait_for(lambda before=before: sum(len(t.epochs) for t in project.trials()) > before)
        driver.kill()
        project.finish(driver, -9)
    assert not all(trial.ended for trial in project.trials())
    project.cli("run", "s.yaml", "--set", "backend=keras_tuner")
    assert project.results() == project.results("calm")
    assert winning_weights(project, "s") == winning_weights(project, "calm")


@pytest.mark.long
def test_a_builder_varies_each_layers_units_and_agrees_across_backends(project):
    search = {"sampler": "random", "scheduler": "none", "trials": 8, "max_epochs": 1}
    project.configure(
        **DIGITS, model="builders.py:mlp", space={"n_hidden": {"min": 2, "max": 3}}, search=search
    )
    project.cli("run", "s.yaml")
    project.cli("run", "s.yaml", "--set", "name=other", "--set", "backend=keras_tuner")
    results = project.results()
    assert results == project.results("other")
    for result in results:
        units = {f"units_{i}" for i in range(result.params["n_hidden"])}
        assert set(result.params) == {"n_hidden", "learning_rate", "optimizer", *units}
    for name in ("units_0", "units_1", "units_2"):
        assert len({result.params[name] for result in results if name in result.params}) > 1


@pytest.mark.long
def test_a_fit_of_two_phases_survives_a_killed_worker_with_no_epoch_trained_again(project, backend):
    shutil.copy(ROOT / "tests/code/user_models.py", project.folder)
    search = {"trials": 1, "scheduler": "none", "max_epochs": 20}
    keys = {"model": "user_models.py:TwoPhases", "space": {"batch_size": 2}, "search": search}
    project.configure(**DIGITS, backend=backend, **keys)
    driver = project.start("run", "s.yaml")
    busy = wait_for(lambda: [t for t in project.trials() if len(t.epochs) > 3 and t.worker])
    psutil.Process(int(busy[0].worker.split(":")[-1])).kill()
    assert "warning" not in project.finish(driver).err
    assert len({epoch.worker for epoch in project.trials()[0].epochs}) == 2
    assert "is rebuilt" not in project.log()
    project.cli("run", "s.yaml", "--set=name=calm", "--set=backend=keras_tuner")
    assert project.results() == project.results("calm")

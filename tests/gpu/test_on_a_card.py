"""Whole studies on a real GPU, with either Keras backend. `make test-gpu` runs them."""

import os
import shutil
from importlib.util import find_spec

import pytest

from tests.support import DIGITS, ROOT, wait_for

pytestmark = pytest.mark.gpu

SMALL = {"blocks": 1, "width": 16, "batch_size": 32, "dropout": 0.1}
IS_REHEARSAL = os.environ.get("TEST_GPUS") == "none"
RATES = {"learning_rate": [0.005, 0.01]}


@pytest.fixture
def card(project, monkeypatch):
    """Each worker takes a fifth of the card, so that tests can run side by side."""

    def configure(workers=1, **keys):
        resources = {"gpus": 0 if IS_REHEARSAL else 0.2 / workers, "workers": workers}
        project.configure(**DIGITS, **{"backend": "keras_tuner", "resources": resources, **keys})
        return project

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", os.environ["TEST_GPUS"])
    shutil.copy(ROOT / "tests/code/on_a_gpu.py", project.folder)
    return configure


def losses(project, name="s"):
    by_rate = sorted(project.results(name), key=lambda result: result.params["learning_rate"])
    return [[epoch["loss"] for epoch in result.history] for result in by_rate]


def test_a_builder_trains_on_the_card_and_its_export_works_on_a_cpu(card, backend):
    if backend == "ray" and not find_spec("ray"):
        pytest.skip("Ray is not installed")
    search = {"trials": 3, "max_epochs": 4, "scheduler": "hyperband"}
    project = card(workers=2, model="on_a_gpu.py:cnn", space={}, search=search, backend=backend)
    assert "could not be scored" not in project.cli("run", "s.yaml").err
    devices = [path.read_text().lower() for path in project.folder.glob("device-*")]
    assert devices or IS_REHEARSAL
    assert all("gpu" in device or "cuda" in device for device in devices)
    assert project.results()[0].score > 0.7
    project.cli("export", "runs/s", "-o", "model.keras", CUDA_VISIBLE_DEVICES="")
    assert not project.leftovers()


@pytest.mark.parametrize("precision", ["auto", "mixed_float16"])
def test_each_optimizer_learns_in_16_bits(card, precision):
    space = SMALL | {"optimizer": ["muon", "adamw"], "clip_norm": 5.0, "weight_decay": 0.01}
    search = {"max_epochs": 4, "scheduler": "none"}
    project = card(model="fast_cnn", space=space, search=search, precision=precision)
    assert "could not be scored" not in project.cli("run", "s.yaml").err
    assert [result.score > 0.6 for result in project.results()] == [True, True]


def test_the_fast_path_gives_the_curves_of_plain_keras(card):
    """The second trial takes over the first one's steps, and both augment on the card."""
    space = SMALL | RATES | {"shift": 1, "cutout": 2, "flip": True, "optimizer": "sgd"}
    search = {"max_epochs": 2, "scheduler": "none"}
    project = card(model="cnn", space=space, search=search, precision="float32")
    project.cli("run", "s.yaml")
    project.cli("run", "s.yaml", "--set=name=plain", "--set=fast_path=false")
    for fast, plain in zip(losses(project), losses(project, "plain"), strict=True):
        assert fast == pytest.approx(plain, rel=0.01)


def test_a_killed_study_goes_on_from_its_checkpoints(card):
    space = SMALL | {"learning_rate": 0.01, "optimizer": "sgd", "momentum": 0.5}
    project = card(model="cnn", space=space, search={"max_epochs": 60}, precision="float32")
    driver = project.start("run", "s.yaml")
    wait_for(lambda: any(len(trial.epochs) > 2 for trial in project.trials()))
    driver.kill()
    wait_for(lambda: not project.leftovers())
    (before,) = project.trials()
    project.cli("run", "s.yaml")
    project.cli("run", "s.yaml", "--set=name=calm")
    (after,), done = project.trials(), len(before.epochs)
    assert after.epochs[:done] == before.epochs != after.epochs
    assert "is rebuilt" not in project.log()
    assert losses(project)[0][done] == pytest.approx(losses(project, "calm")[0][done], rel=0.05)


def test_a_trial_that_outgrows_the_card_costs_no_other_trial(card):
    # The widest has few weights, but one batch of its activations takes 115 GB.
    widths = [{"width": width} for width in (16, 1_000_000, 17)]
    space = {"blocks": 1, "kernel_size": 1, "stride": 1, "batch_size": 450, "dense_layers": 0}
    space |= {"width": [point["width"] for point in widths], "convs_per_block": 3}
    space |= {"width_2": 1, "width_3": 8}
    search = {"initial": widths, "max_epochs": 2, "scheduler": "none"}
    project = card(model="cnn", space=space, search=search, precision="float32")
    project.cli("run", "s.yaml")
    trials = project.trials()
    assert [trial.status for trial in trials] == ["completed", "failed", "completed"]
    assert "memory" in trials[1].reason.lower()

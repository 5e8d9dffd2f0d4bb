"""What Ray Tune and its callbacks see of a study."""

import ast
import csv
import inspect
import json
import math
import subprocess
import sys
import threading

import pytest
from ray import tune

import tunefleet
from cluster.backends.ray_tune import local
from cluster.backends.ray_tune.results import result_of
from cluster.store.records import Epoch, Trial
from tests.support import DIGITS, ROOT
from tests.tunefleet.test_commands import write_examples

RECORDER = """
from ray import tune

class Recorder(tune.Callback):
    def __init__(self, fails_after=None):
        self.fails_after, self.results, self.endings, self.ends = fails_after, [], {}, 0

    def setup(self, **info):
        self.unpicklable = (n for n in [])

    def on_trial_result(self, iteration, trials, trial, result, **info):
        if len(self.results) == self.fails_after:
            raise ValueError("as planned")
        self.results.append((dict(trial.config), dict(result)))

    def on_trial_complete(self, iteration, trials, trial, **info):
        self.endings[str(trial)] = trial.last_result["status"]

    def on_experiment_end(self, trials, **info):
        self.ends += 1
        self.trials = trials
"""
AWKWARD = """
from toy import Toy

class Awkward(Toy):
    def train_epoch(self, epoch):
        return super().train_epoch(epoch) | {"done": 1.0, "trial": 7.0, "epoch": 0.5}
"""
BUILDER = """
import keras

def build(hp):
    layers = [keras.layers.Flatten()]
    if hp.Boolean("hidden"):
        layers.append(keras.layers.Dense(hp.Choice("units", [4, 8])))
    model = keras.Sequential([*layers, keras.layers.Dense(10, activation="softmax")])
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model
"""


@pytest.fixture
def recorder(project, monkeypatch):
    """A class from a module that only the caller's import path leads to."""
    (project.folder / "lib").mkdir()
    (project.folder / "lib/recording.py").write_text(RECORDER)
    monkeypatch.syspath_prepend(project.folder / "lib")
    yield __import__("recording").Recorder
    del sys.modules["recording"]


@pytest.mark.long
def test_the_pages_script_gets_each_epochs_parameters_and_metrics_and_keeps_rays_logs(project):
    write_examples((ROOT / "docs/commands.md").read_text(), project.folder)
    project.configure(search={"trials": 8, "max_epochs": 4})
    (project.folder / "s.yaml").rename(project.folder / "quickstart.yaml")
    rows = ast.literal_eval(subprocess.check_output([sys.executable, "watch.py"], text=True))
    expected = [
        (f"trial_{result.trial:05}", result.params, epoch, metrics["val_accuracy"])
        for result in sorted(project.results(), key=lambda result: result.trial)
        for epoch, metrics in enumerate(result.history, 1)
    ]
    assert sorted(rows, key=lambda row: row[0]) == expected
    logged = [
        (f"trial_{int(row['trial']):05}", params, int(row["epoch"]), float(row["val_accuracy"]))
        for folder in sorted(project.study.glob("tune/run-0001/*"))
        for params in [json.loads((folder / "params.json").read_text())]
        for row in csv.DictReader((folder / "progress.csv").read_text().splitlines())
    ]
    assert logged == expected
    assert not list(project.study.rglob("*.pkl"))


@pytest.mark.long
def test_names_that_tune_uses_are_safe_and_a_failure_is_no_result(project, recorder):
    (project.folder / "awkward.py").write_text(AWKWARD)
    space = {"x": 0.5, "trial": "mine", "done": True, "fault": ["none", "raise", "nan", "die"]}
    search = {"sampler": "grid", "scheduler": "none", "max_epochs": 3, "time_limit": "1h"}
    project.configure(trainable="awkward.py:Awkward", space=space, search=search)
    results = tunefleet.run("s.yaml", callbacks=[seen := recorder()]).results
    assert (seen.ends, results[0].epochs) == (1, 3)
    assert not hasattr(seen, "unpicklable")
    assert not hasattr(seen, "trials")
    for trial in results:
        own = [(config, r) for config, r in seen.results if r["trial"] == trial.trial]
        assert [r["epoch"] for _, r in own] == list(range(1, trial.epochs + 1))
        assert all(config == r["config"] == trial.params for config, r in own)
        assert {(r["metrics/done"], r["metrics/trial"]) for _, r in own} == {(1, 7)}
        if trial.params["fault"] != "die":
            assert seen.endings[f"trial_{trial.trial:05}"] == trial.status


@pytest.mark.long
def test_a_builders_trials_show_the_parameters_that_it_read(project, recorder):
    from ray.tune.logger import JsonLoggerCallback

    (project.folder / "built.py").write_text(BUILDER)
    search = {"sampler": "random", "trials": 3, "max_epochs": 1}
    project.configure(**DIGITS, model="built.py:build", space={}, search=search)
    tunefleet.run("s.yaml", callbacks=[seen := recorder(), JsonLoggerCallback()])
    trials = project.trials()
    assert any(trial.params != trial.proposal for trial in trials)
    shown = {r["trial"]: (config, r["config"]) for config, r in seen.results}
    assert shown == {trial.number: (trial.params, trial.params) for trial in trials}
    files = sorted(project.study.glob("tune/*/*/params.json"))
    assert [json.loads(file.read_text()) for file in files] == [trial.params for trial in trials]


@pytest.mark.long
def test_a_callback_that_raises_ends_the_run_and_still_hands_back_its_state(project, recorder):
    project.configure(search={"trials": 4})
    with pytest.raises(tunefleet.StudyError, match=r"^callbacks: Recorder.on_trial_result: Value"):
        tunefleet.run("s.yaml", callbacks=[seen := recorder(fails_after=2)])
    assert (len(seen.results), seen.ends) == (2, 1)


def test_callbacks_that_cannot_run_are_refused_before_the_study_starts(quick):
    quick.configure()
    locked = tune.Callback()
    locked.lock = threading.Lock()
    for callbacks, backend, message in [
        ([tune.Callback()], "keras_tuner", "Ray Tune calls them, but backend is keras_tuner"),
        ([tune.Callback], "ray", "is not an instance of ray.tune.Callback"),
        (tune.Callback(), "ray", "should be a list"),
        ([locked], "ray", "cannot be pickled"),
    ]:
        with pytest.raises(tunefleet.InputError, match=message):
            tunefleet.run("s.yaml", {"backend": backend}, callbacks=callbacks)
    assert not quick.study.exists()


def test_a_result_keeps_a_metric_that_tune_would_act_on_out_of_its_way():
    epoch = Epoch(metrics={"done": 1, "loss": None}, seconds=1, ended=0, worker="", attempt="1-1")
    result = result_of(Trial(number=3, cohort=0, params={}, epochs=[epoch]))
    assert math.isnan(result.pop("loss"))
    assert result == {"trial": 3, "epoch": 1, "training_iteration": 1, "metrics/done": 1}


@pytest.mark.parametrize("name", local.SKIPPED_NODE_METHODS)
def test_ray_still_starts_the_services_that_we_skip_through_these_private_methods(name):
    assert name in vars(local.Node)
    assert f"self.{name}(" in inspect.getsource(local.Node)

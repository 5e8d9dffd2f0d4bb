"""Confirming the leaders, exporting the chosen one, and handing results to other tools."""

import csv
import io
import json
import os
import shutil
import statistics
from contextlib import suppress

import keras
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

from cluster import study
from tests.support import KilledError, write_digits
from trainables.data.cache import cache_root
from trainables.data.splits import SearchData
from trainables.training.classifier import Classifier
from tunefleet.cli.commands import main

LUCKY = """
from toy import Toy

class Lucky(Toy):
    def __init__(self, params, context):
        luck = 0.5 * (context.seed == 0 and params["x"] == 0.6) + context.seed % 97 / 1e4
        super().__init__({"x": params["x"] + luck}, context)
"""


def command(*words, code=0):
    done = CliRunner().invoke(main, list(words), catch_exceptions=False)
    assert done.exit_code == code, done.output
    return done


@pytest.fixture(autouse=True)
def _keep_signals(monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *args: None)


@pytest.fixture
def lucky(quick, backend):
    (quick.folder / "lucky.py").write_text(LUCKY)
    space, search = {"x": [0.6, 0.9, 0.8, 0.1, 2]}, {"sampler": "grid", "max_epochs": 4}
    search |= {"initial": [{"x": x} for x in space["x"]], "trials": 4}
    quick.configure(trainable="lucky.py:Lucky", backend=backend, space=space, search=search)
    assert quick.run().results[0].params["x"] == 0.6
    return quick


def test_confirmation_survives_kills_and_unseats_a_lucky_leader(lucky):
    lucky.steps_before_kill, verdict = 7, None
    while verdict is None:
        with suppress(KilledError):
            verdict = study.confirm("runs/s", top=3, seeds=3)
    assert lucky.repeats() == 0
    assert [row.params["x"] for row in verdict.standings] == [0.9, 0.8, 0.6]
    first = verdict.standings[0]
    assert len(set(first.scores)) == 3
    assert first.mean == pytest.approx(statistics.mean(first.scores))
    assert first.margin == pytest.approx(4.3027 * statistics.stdev(first.scores) / 3**0.5, rel=1e-3)
    assert verdict.is_clear
    # That trial was stopped in the search, so the export must be one of its full trainings.
    assert study.export("runs/s", "out").about["trial"] == first.trial
    assert float((lucky.folder / "out/total").read_text()) == max(first.scores)
    assert study.export("runs/s", "last", rank=4).result.params["x"] == 0.1


def test_a_confirmation_is_extended_and_lapses_when_a_new_leader_comes(lucky):
    study.confirm("runs/s", top=2, seeds=2)
    trained = len(lucky.ledger())
    assert "Winner: trial 1, by more" in command("confirm", "runs/s", "--top=2", "--seeds=2").stdout
    assert len(lucky.ledger()) == trained
    assert len(study.confirm("runs/s", top=2, seeds=3).standings[0].scores) == 3
    assert len(lucky.ledger()) == trained + 2 * 4
    assert lucky.run().confirmed == 1
    lucky.run(search__trials=5)
    with pytest.warns(UserWarning, match="lacks the present leader"):
        assert study.export("runs/s", "out").result.params["x"] == 2
    with pytest.raises(
        study.InputError, match=r"only data\.path, data\.images, backend and resources"
    ):
        study.confirm("runs/s", overrides={"seed": 1})


def test_a_passing_fault_is_retried_and_an_unfinished_extension_loses_nothing(lucky):
    study.confirm("runs/s", top=2, seeds=2)
    (lucky.folder / "broken").write_text("the disk hiccuped")
    with pytest.raises(study.StudyError, match=r"failed on a fresh seed, with .* hiccuped"):
        study.confirm("runs/s", top=2, seeds=3)
    assert len(study.export("runs/s", "out").about["confirmed"]["scores"]) == 2
    (lucky.folder / "broken").unlink()
    assert None not in study.confirm("runs/s", top=2, seeds=3).standings[0].scores


def test_only_regular_files_are_replaced_and_links_are_followed(lucky):
    os.mkfifo("pipe")
    for name in ("pipe", ".", "x" * 300):
        command("results", "runs/s", "-o", name, "--force", code=2)
    (lucky.folder / "link.csv").symlink_to("real")
    command("results", "runs/s", "-o", "link.csv")
    assert (lucky.folder / "real").read_text().startswith("trial,status,score")


@pytest.fixture
def trained(quick):
    quick.test_split = write_digits(quick.folder / "data")
    space = {"units": 32, "schedule": "cosine", "learning_rate": 0.003}
    keys = {"space": space, "search": {"max_epochs": 2}, "precision": "float32"}
    quick.configure(trainable=None, model="mlp", data={"path": "data"}, **keys)
    quick.run()
    return quick


def accuracy(project, name):
    images, labels = project.test_split
    return np.mean(np.argmax(keras.models.load_model(name)(images * 1.0), 1) == labels)


def test_an_export_is_described_and_may_be_a_saved_model(trained, monkeypatch):
    import tensorflow as tf

    shutil.rmtree("data")
    (trained.folder / "mine.json").write_text("{}")
    assert "mine.json exists" in command("export", "runs/s", "-o", "mine.keras", code=2).stderr
    assert "Total params" in command("export", "runs/s", "-o", "model.keras").stdout
    about = json.loads((trained.folder / "model.json").read_text())
    assert (about["class_names"], about["params"]["units"]) == (list("0123456789"), 32)
    assert about["score"] == about["metrics"]["val_accuracy"] == trained.results()[0].score
    command("export", "runs/s", "-o", "served", "--format", "savedmodel")
    command("export", "runs/s", "-o", "model", "--format=savedmodel", code=2)  # model.json is taken
    images = np.float32(trained.test_split[0])
    loaded = tf.saved_model.load("served")
    served = loaded.serve(images)
    np.testing.assert_allclose(served, keras.models.load_model("model.keras")(images), atol=1e-5)
    monkeypatch.setenv("TUNEFLEET_CACHE", str(trained.folder / "empty"))
    refused = command("export", "runs/s", "-o", "again.keras", "--refit", code=2)
    assert "add --set data.path=" in refused.stderr


def test_refitting_trains_on_the_validation_images_too(trained, monkeypatch):
    sizes, pooled = [], SearchData.pooled

    def counted(self):
        sizes.append((len(self.train), len((both := pooled(self)).train)))
        return both

    monkeypatch.setattr(SearchData, "pooled", counted)
    shutil.move("data", "moved")
    keys = {"refit": True, "epochs": 6, "overrides": {"data.path": "moved"}}
    about = study.export("runs/s", "refit.keras", **keys).about
    assert (sizes, about["epoch"], about["training"]) == ([(810, 900)], 6, "refit")
    assert "val_accuracy" not in about["metrics"]
    assert about["test_accuracy"] == accuracy(trained, "refit.keras") > 0.8


def test_more_epochs_go_on_from_the_best_and_leave_the_study_as_it_was(trained):
    before = trained.results()
    about = study.export("runs/s", "more.keras", more_epochs=4).about
    assert 2 < about["epoch"] <= 6
    assert about["metrics"]["val_accuracy"] > before[0].score
    assert about["test_accuracy"] == accuracy(trained, "more.keras")
    assert trained.results() == before
    for words in (["--epochs=3"], ["--refit", "--more-epochs=1"], ["--more-epochs=0"]):
        command("export", "runs/s", "-o", "x.keras", *words, code=2)


@pytest.mark.parametrize("how", [{"refit": True, "epochs": 4}, {"more_epochs": 2}])
def test_further_training_survives_a_kill_and_trains_no_epoch_again(trained, monkeypatch, how):
    calm = study.export("runs/s", "calm.keras", **how).about
    epochs, train_epoch = [], Classifier.train_epoch

    def killed_once(self, epoch):
        epochs.append(epoch)
        if epochs.count(4) == 1:
            raise KilledError
        return train_epoch(self, epoch)

    monkeypatch.setattr(Classifier, "train_epoch", killed_once)
    with pytest.raises(KilledError):
        study.export("runs/s", "model.keras", **how)
    assert study.export("runs/s", "model.keras", **how).about == calm
    assert epochs == ([1, 2, 3, 4, 4] if "refit" in how else [3, 4, 4])
    assert not list((cache_root() / "further-training").iterdir())


def test_more_epochs_start_from_the_trial_as_it_was_even_without_its_checkpoint(trained):
    kept = study.export("runs/s", "kept.keras", more_epochs=2).about
    shutil.rmtree(trained.study / "checkpoints")
    assert study.export("runs/s", "rebuilt.keras", more_epochs=2).about == kept


def test_further_training_has_no_time_limit_and_passes_over_a_bad_validation(quick):
    (quick.folder / "slow.py").write_text(
        "import time\nfrom toy import Toy\n"
        "class Slow(Toy):\n"
        "    def train_epoch(self, epoch):\n"
        "        time.sleep(1.2 * (epoch == 3))\n"
        "        val_loss = float('inf' if epoch == 3 else 1)\n"
        "        return super().train_epoch(epoch) | {'val_loss': val_loss}\n"
    )
    quick.configure(
        trainable="slow.py:Slow", search={"trials": 1, "max_epochs": 2, "epoch_timeout": 1}
    )
    quick.run()
    assert study.export("runs/s", "out", more_epochs=2).about["epoch"] == 4


@pytest.fixture
def varied(quick):
    space = {
        "x": [-1, 0.5],
        "=name": "=1+1",
        "score": {"value": True, "when": {"x": 0.5}},
        "n": 3,
        "shape": [[1, 2]],
    }
    quick.configure(space=space, search={"sampler": "grid", "scheduler": "none", "max_epochs": 2})
    quick.run()
    return quick


def test_results_have_a_typed_column_for_each_parameter(varied):
    command("results", "runs/s", "--format", "parquet", "-o", "out.parquet")
    table = pq.read_table("out.parquet")
    kinds = {"x": pa.float64(), "n": pa.int64(), "params.score": pa.bool_(), "shape": pa.string()}
    assert {name: table[name].type for name in kinds} == kinds
    assert table["params.score"].to_pylist() == [True, None]
    assert table["score"].to_pylist() == [result.score for result in varied.results()]
    command("results", "runs/s", "--format", "csv", "-o", "out.parquet", code=2)


def test_text_in_csv_is_never_a_formula(varied):
    rows = list(csv.DictReader(io.StringIO(command("results", "runs/s", "--format=csv").stdout)))
    assert [(row["'=name"], float(row["x"])) for row in rows] == [("'=1+1", 0.5), ("'=1+1", -1)]


def test_tensorboard_shows_the_curves_and_the_parameters(varied):
    from tensorboard.backend.event_processing import data_provider, plugin_event_multiplexer
    from tensorboard.context import RequestContext
    from tensorboard.plugins import base_plugin
    from tensorboard.plugins.hparams import backend_context

    for _ in range(2):
        command("tensorboard", "runs/s", "-o", "board")
    runs = plugin_event_multiplexer.EventMultiplexer().AddRunsFromDirectory("board")
    runs.Reload()
    provider, context = data_provider.MultiplexerDataProvider(runs, "board"), RequestContext()
    curves = provider.read_scalars(context, experiment_id="", plugin_name="scalars", downsample=99)
    for result in varied.results():
        points = next(v for k, v in curves.items() if k.endswith(f"/trial-{result.trial:05}"))[
            "val_accuracy"
        ]
        assert [(p.step, p.value) for p in points] == [(n, n * result.params["x"]) for n in (1, 2)]
    board = backend_context.Context(base_plugin.TBContext(data_provider=provider))
    listed = board.hparams_from_data_provider(context, "", None)
    shown = board.experiment_from_metadata(
        context, "", True, board.hparams_metadata(context, ""), listed
    )
    assert {info.name for info in shown.hparam_infos} == {"x", "=name", "score", "n", "shape"}
    assert "score" in {info.name.tag for info in shown.metric_infos}

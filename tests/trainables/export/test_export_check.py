"""An export reproduces its trial, or is not written."""

import shutil

import keras
import numpy as np
import pytest

from cluster import study
from cluster.study import StudyError
from tests.support import DIGITS, ROOT
from trainables.export import assembly

MODELS = """
import keras
from keras import layers
from builders import _small

class Sharpen(layers.Layer):
    def __init__(self, power=1.0, **kwargs):
        super().__init__(**kwargs)
        self.power = power

    def call(self, x):
        return x**self.power

    def get_config(self):
        return {"name": self.name}

def forgetful(hp):
    return _small(Sharpen(power=4.0))

class Holder(keras.Model):
    def __init__(self, hp):
        super().__init__()
        self.body = _small()

    def call(self, x):
        return self.body(x)

def unsaveable(hp):
    model = Holder(hp)
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model

def monte_carlo(hp):
    image = keras.Input((8, 8, 1))
    model = keras.Model(image, _small()(layers.Dropout(0.5)(image, training=True)))
    model.compile(keras.optimizers.Adam(0.05), "sparse_categorical_crossentropy")
    return model
"""


def configure(project, model, space=None, **search):
    (project.folder / "models.py").write_text(MODELS)
    search = {"sampler": "grid", "scheduler": "none", "max_epochs": 2} | search
    project.configure(**DIGITS, model=model, space=space or {}, search=search, precision="float32")


def refused(project, message, **options):
    with pytest.raises(StudyError, match=message):
        study.export("runs/s", "model.keras", **options)
    assert not [*project.folder.glob("model.*"), *project.folder.glob(".tunefleet*")]


def test_a_layer_that_loses_an_argument_when_saved_is_caught_by_check_and_by_export(quick):
    configure(quick, "models.py:forgetful")
    with pytest.warns(UserWarning, match="exporting a .keras file will fail: .* differs from its"):
        quick.run()
    refused(quick, "nothing was written: the exported model differs from its trial")
    assert study.export("runs/s", "served", saved_model=True).about["trial"] == 0


@pytest.mark.parametrize("precision", ["float32", "mixed_bfloat16"])
def test_a_fault_of_our_own_is_caught_too_even_without_the_data(quick, monkeypatch, precision):
    configure(quick, "mlp", {"normalization": "symmetric"})
    quick.run(precision=precision)
    monkeypatch.setattr("cluster.worker.context.study_data", None)
    study.export("runs/s", "sound.keras")
    monkeypatch.setattr(assembly, "SCALING_FILE", "missing")
    refused(quick, "differs from its trial: on 32 validation images")


def test_check_gives_the_whole_reason_why_keras_cannot_save_a_model(quick):
    configure(quick, "models.py:unsaveable")
    with pytest.warns(UserWarning, match="Keras cannot save this model") as caught:
        study.check("s.yaml")
    (message,) = (str(w.message) for w in caught if "cannot save" in str(w.message))
    assert "give Holder a get_config" in message
    assert "--format savedmodel" in message


@pytest.mark.long
def test_a_model_that_is_random_at_inference_is_still_exported(quick):
    configure(quick, "models.py:monte_carlo")
    assert quick.run().results[0].score > 0.4
    assert study.export("runs/s", "model.keras").about["epoch"] in (1, 2)


def test_a_trial_that_is_trained_again_is_exported_only_if_it_scores_the_same(quick):
    configure(quick, "mlp", {"learning_rate": [1e-2, 1e-3, 1e-4]}, keep_checkpoints=1)
    _, second, third = quick.run().results
    assert study.export("runs/s", "second.keras", rank=2).about["score"] == second.score
    for record in quick.study.glob(f"trials/{third.trial:05}/*.json"):
        loss = repr(third.history[third.best_epoch - 1]["val_loss"])
        record.write_text(record.read_text().replace(loss, "0.5"))
    refused(quick, r"trained again, its val_loss at epoch \d is [\d.]+ and not 0.5", rank=3)


@pytest.mark.parametrize("name", ["rescales", "PassesOn"])
def test_a_builders_study_of_format_1_goes_on_as_it_began_and_exports(quick, name):
    stored = ROOT / "tests/stored/format-1"
    shutil.copytree(stored / name, quick.study)
    shutil.copy(stored / "released.py", quick.folder)
    search = {"trials": 1, "scheduler": "none", "max_epochs": 3}
    keys = {"space": {"flip": True}, "search": search, "precision": "float32"}
    quick.configure(**DIGITS, model=f"released.py:{name}", **keys)
    assert quick.results()[0].epochs == 2
    first = study.export("runs/s", "first.keras").about
    assert first["metrics"]["val_accuracy"] == quick.results()[0].score
    (result,) = quick.run().results
    # What the release that stored them gives, when it trains the third epoch itself.
    expected = {"rescales": 2.272172, "PassesOn": 0.612795}[name]
    assert result.history[2]["val_loss"] == pytest.approx(expected, rel=1e-4)
    study.export("runs/s", "model.keras")
    scaling = keras.models.load_model("model.keras").get_layer("normalization")
    np.testing.assert_allclose(scaling.scale, 1 / 255)

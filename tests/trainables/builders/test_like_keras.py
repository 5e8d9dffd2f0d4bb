"""Users' code gives the curve that it gives in plain Keras, paused or not, and exports it."""

import inspect
import json
import shutil
import warnings
from contextlib import suppress

import keras
import keras_tuner
import numpy as np
import pytest

from cluster import study
from cluster.config.schema import Data
from cluster.store.directory import Store
from cluster.worker.data import load_data, silent
from tests.support import DIGITS, ROOT, KilledError, digits
from trainables import user_code
from trainables.models.shared_parameters import LOOP
from trainables.training.batches import Encoding, TrainingBatches
from trainables.training.engine import fresh_session

EPOCHS = 5
# For each: what a Keras user would feed it, and how we differ from the usual.
RAW, ONE_HOT, BINARY = {"divisor": 1}, {"labels": "one_hot"}, {"labels": "binary"}
RETRAINS, SPLITS = {"retrains": True}, {"own_validation": True}
KINDS = {
    "convolutions": {},
    "rescales": RAW,
    "preprocesses": RAW,
    "scales_in_a_lambda": RAW,
    "subtracts_the_mean_of_colour": RAW | {"channels": 3},
    "shares_a_trunk": {},
    "averages_weights": {},
    "own_schedule": {},
    "metric_for_each_class": ONE_HOT,
    "sigmoid_for_each_class": ONE_HOT,
    "two_heads": {"labels": "both", "objective": "val_main_accuracy"},
    "own_f1": BINARY,
    "sigmoid_called_logits": BINARY,
    "one_logit": BINARY,
    "subclassed": RAW,
    "draws_from_tensorflow": RETRAINS,
    "own_sparse_loss": {"labels": "column"},
    "WeighsItsMistakes": RETRAINS,
    "StopsAndLowersTheRate": {"epochs": 4},
    "CountsBatches": {},
    "KeepsStateInAClosure": {},
    "HoldsAnIterator": RETRAINS,
    "ValidatesTheAverage": {},
    "SplitsForItself": SPLITS,
    "WeighsAndHoldsOut": SPLITS,
    "SetsItsOwnEpochs": {"epochs": 3},
    "TwoPhases": {},
    "UnfreezesInACallback": RETRAINS,
    "AdaptsAndCompiles": ONE_HOT,
    "ReloadsItsBest": RETRAINS,
    "UsesTfData": RETRAINS,
    "OwnLoop": RETRAINS | {"epochs": 4, "objective": "val_loss"},
}
QUICK = ("rescales", "two_heads", "own_f1", "StopsAndLowersTheRate", "TwoPhases", "OwnLoop")


class Shuffled(keras.utils.PyDataset):
    """Our order of the images, one epoch after another."""

    def __init__(self, data, prepare):
        super().__init__()
        self.data, self.prepare = data, prepare
        self.begin(0)

    def begin(self, epoch, logs=None):
        values = {parameter.name: parameter.default for parameter in LOOP}
        self.batches = TrainingBatches(self.data, Encoding((8, 8, 1), None), values, 0, epoch + 1)

    def __len__(self):
        return len(self.batches)

    def __getitem__(self, index):
        images, labels = self.batches[index]
        return self.prepare(np.round(images * 255), labels)


def in_plain_keras(file, name, data, kind):
    def prepare(pixels, labels):
        one_hot = np.eye(10, dtype="float32")[labels]
        forms = {
            "one_hot": one_hot,
            "binary": np.float32(labels[:, None]),
            "both": (one_hot, labels),
            "column": labels[:, None],
        }
        x = pixels.repeat(kind.get("channels", 1), -1) * np.float32(1 / kind.get("divisor", 255))
        return x.astype("float32"), forms.get(kind.get("labels"), labels)

    fresh_session("float32", 0)
    builder, hp, curve = user_code.load(file, name), keras_tuner.HyperParameters(), []
    fresh_session("float32", 0)
    record = keras.callbacks.LambdaCallback(on_epoch_end=lambda _, logs: curve.append(dict(logs)))
    given = {"validation_data": prepare(data.validation.images, data.validation.labels)}
    if inspect.isclass(builder):
        given |= {} if name == "SetsItsOwnEpochs" else {"epochs": EPOCHS, "verbose": 0}
        train = prepare(data.train.images, data.train.labels)
        (hypermodel := builder()).fit(hp, hypermodel.build(hp), *train, callbacks=[record], **given)
    else:
        train = Shuffled(data, prepare)
        callbacks = [keras.callbacks.LambdaCallback(on_epoch_begin=train.begin), record]
        given |= {"validation_batch_size": 32, "shuffle": False, "verbose": 0}
        builder(hp).fit(train, epochs=EPOCHS, callbacks=callbacks, **given)
    return [{name: float(np.mean(value)) for name, value in logs.items()} for logs in curve]


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=() if n in QUICK else pytest.mark.long) for n in KINDS]
)
def test_the_curve_is_keras_own_paused_or_not_and_the_export_has_its_score(
    quick, name, capsys, monkeypatch
):
    kind, source = KINDS[name], DIGITS["data"]
    if kind.get("labels") == "binary":
        pixels, labels = digits()
        rows = np.isin(labels, (3, 8))
        np.savez("two.npz", x=pixels[rows], y=labels[rows])
        source = {"path": str(quick.folder / "two.npz"), "validation": 0.25}
    data = load_data(Data(**source), 0, silent)[1][0]
    file = quick.folder / shutil.copy(ROOT / "tests/code/user_models.py", "models.py")
    keys = {"model": f"models.py:{name}", "objective": kind.get("objective", "val_accuracy")}
    search = {"trials": 1, "scheduler": "none", "max_epochs": EPOCHS}
    quick.configure(
        trainable=None, data=source, space={}, search=search, precision="float32", **keys
    )

    with warnings.catch_warnings(action="ignore"):
        expected = in_plain_keras(file, name, data, kind)
        (straight,) = quick.run(name="straight").results
        capsys.readouterr()
        found = Store(str(quick.folder / "runs/straight")).require_run().findings
        monkeypatch.setattr("cluster.worker.inspection.inspect_code", lambda *args: found)
        quick.steps_before_kill, paused = 1, None
        while paused is None:
            with suppress(KilledError):
                (paused,) = quick.run().results
    assert len(straight.history) == len(expected) == kind.get("epochs", EPOCHS)
    for ours, theirs in zip(straight.history, expected, strict=True):
        # Keras weighs the batches in each head's own loss by whether their size was traced.
        theirs = {k: v for k, v in theirs.items() if k not in ("val_main_loss", "val_side_loss")}
        assert {metric: ours[metric] for metric in theirs} == pytest.approx(theirs, rel=2e-3)
    assert paused == straight
    assert ("is rebuilt" in capsys.readouterr().out) == kind.get("retrains", False)

    study.export("runs/s", "model.keras")
    needed = json.loads((quick.folder / "model.json").read_text())["custom_objects"]
    custom = {needs: user_code.load(file, needs) for needs in needed}
    model = keras.models.load_model("model.keras", custom, safe_mode=False)
    output = np.asarray(model(data.validation.images.astype("float32")))
    np.testing.assert_allclose(output.sum(axis=1), 1, rtol=1e-5)
    accuracy = np.mean(output.argmax(axis=1) == data.validation.labels)
    best = paused.history[paused.best_epoch - 1]
    scored = best["val_accuracy"] if name == "OwnLoop" else paused.score
    assert accuracy == pytest.approx(scored, abs=0.15 if kind.get("own_validation") else 1e-6)
    assert accuracy > 0.3

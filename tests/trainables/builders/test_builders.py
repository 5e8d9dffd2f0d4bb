import warnings
from contextlib import suppress

import keras
import numpy as np
import pytest

from cluster import study
from cluster.config.schema import Data
from cluster.config.space.domains import identity
from cluster.config.space.grid import Grid
from cluster.study import InputError
from cluster.worker.data import load_data, silent
from tests.code import builders, user_models
from tests.support import DIGITS, KilledError, write_parquet
from trainables.builders.hyperparameters import AskingHyperParameters
from trainables.builders.recipe import BuilderRecipe, application
from trainables.data.images import DataShape
from trainables.errors import NotResumableError
from trainables.hardware import Hardware
from trainables.training.classifier import Classifier
from trainables.training.engine import fresh_session

SHAPE = DataShape((8, 8, 1), tuple("0123456789"))


def configure(project, name, space=None, **search):
    search = {"sampler": "grid", "scheduler": "none", "max_epochs": 2} | search
    keys = {"model": f"builders.py:{name}", "space": space or {}, "search": search}
    project.configure(**DIGITS, **keys, precision="float32", resources={"workers": 1})


def defaults(asked=None):
    def choose(name, declaration, default):
        (asked if asked is not None else {})[name] = declaration
        return default

    return AskingHyperParameters(choose, ())


def test_every_kind_of_declaration_reaches_us_through_keras_tuners_private_hook():
    hp = defaults(asked := {})
    with hp.name_scope("a"):
        assert hp.Choice("flag", [True, False]) is True
    assert hp.Choice("rate", [0, 0.1], default=0.1) == 0.1
    assert (hp.Boolean("on"), hp.Fixed("k", 3), hp.Int("n", 1, 4)) == (False, 3, 1)
    hp.Float("f", 0.1, 0.9, sampling="reverse_log")
    assert hp.Int("unused", 1, 2, parent_name="on", parent_values=[True]) is None
    assert asked == {
        "a/flag": {"values": [True, False]},
        "rate": {"values": [0, 0.1]},
        "on": {"values": [False, True]},
        "k": {"values": [3]},
        "n": {"min": 1, "max": 4, "step": None, "log": False, "reverse": False},
        "f": {"min": 0.1, "max": 0.9, "step": None, "log": True, "reverse": True},
    }


def test_a_grid_enumerates_a_builders_branches(quick):
    configure(quick, "branching")
    grid = Grid(study.check("s.yaml").findings.branches)
    kinds = [{"kind": "plain"}, *({"kind": "deep", "units": n, "bias": True} for n in (8, 16, 24))]
    drops = [{"drop": False}, {"drop": True, "rate": 0}, {"drop": True, "rate": 0.1}]
    expected = [identity(kind | drop) for kind in kinds for drop in drops]
    assert sorted(identity(grid.point(n)) for n in range(grid.size)) == sorted(expected)


def test_an_idle_parameter_and_an_unreached_bound_are_warned_of(quick):
    configure(quick, "two_mistakes", sampler="random")
    with warnings.catch_warnings(record=True, action="always", category=UserWarning):
        found = study.check("s.yaml").findings.warnings
    assert found == [
        "learning_rate changes neither the model nor its optimizer; use it or remove it",
        "filters: steps of 32 end at 192 and never reach 216",
    ]


@pytest.mark.parametrize("name", ["grey_logits", "flat_one_hot", "subclassed"])
def test_a_builders_model_trains_and_exports_probabilities(quick, name):
    configure(quick, name, {"test_flip": name == "flat_one_hot", "flip": name == "flat_one_hot"})
    winner = quick.run().results[0]
    study.export("runs/s", "model.keras")
    custom = {"Net": builders.Net}
    model = keras.models.load_model("model.keras", custom_objects=custom)
    validation = load_data(Data(**DIGITS["data"]), 0, silent)[1][0].validation
    output = np.asarray(model(validation.images.astype(np.float32)))
    np.testing.assert_allclose(output.sum(axis=1), 1, rtol=1e-5)
    assert output.max() > 0.5  # a second softmax would cap it near 0.23
    assert np.mean(output.argmax(1) == validation.labels) == pytest.approx(winner.score)
    assert winner.score > 0.7


def test_one_sigmoid_unit_exports_two_probabilities(quick):
    labels = np.arange(60) % 2
    images = np.broadcast_to(labels[:, None, None] * 255, (60, 8, 8)).astype(np.uint8)
    images[:, 0, 0] = np.arange(60)  # or each class would be copies of one image
    write_parquet(quick.folder / "two/train.parquet", images, labels)
    with (quick.folder / "builders.py").open("a") as file:
        file.write("binary = lambda hp: _small(classes=1, activation='sigmoid', loss='bce')")
    configure(quick, "binary", {"batch_size": 2})
    assert quick.run(data={"path": "two"}, objective="val_loss").results[0].score < 0.3
    study.export("runs/s", "model.keras")
    output = keras.models.load_model("model.keras")(images[:2, ..., None].astype(np.float32))
    np.testing.assert_allclose(output, [[1, 0], [0, 1]], atol=0.4)


def test_a_builder_that_raises_for_some_values_fails_those_trials_alone(quick):
    configure(quick, "picky", {"batch_size": 64}, max_epochs=1)
    results = {result.params["units"]: result for result in quick.run().results}
    assert {units: r.status for units, r in results.items()} == {
        4: "failed",
        8: "completed",
        16: "completed",
    }
    assert results[4].reason.startswith("ValueError: too few units (builders.py, line")
    assert results[8].params == {"units": 8, "batch_size": 64}


def test_a_fit_override_gets_its_own_parameters_and_resumes_exactly(quick):
    configure(quick, "Overriding", {"shuffle": True})
    calm, quick.steps_before_kill, outcome = quick.run(name="calm").results, 1, None
    while outcome is None:
        with suppress(KilledError):
            outcome = quick.run()
    assert outcome.results == calm
    assert [result.params for result in calm] == [{"size": n, "shuffle": True} for n in (50, 200)]


@pytest.mark.parametrize(
    ("name", "space", "message"),
    [
        ("Preprocessing", {}, "changes the validation images"),
        ("Overriding", {"batch_size": 8}, "space.batch_size would do nothing"),
        ("wrong_classes", {}, r"output has shape \(3,\), but there are 10 classes"),
        ("wrong_input", {}, r"takes input of shape \(32, 32, 3\), but the images are \(8, 8, 1\)"),
        ("OwnTuner", {}, "OwnTuner is a Tuner.* move what run_trial does into a HyperModel's fit"),
        ("scheduled", {"plateau_patience": 1}, "space.plateau_patience: the model has a schedule"),
        ("large_input", {}, r"set data.image_size to \[16, 16\]"),
        ("uncompiled", {}, "call model.compile"),
        ("pikcy", {}, "builders.py defines no pikcy; did you mean picky?"),
        ("picky", {"unitz": 8}, "space.unitz: .* has no such parameter; did you mean units?"),
    ],
)
def test_a_builder_that_cannot_work_is_refused_before_the_study_exists(quick, name, space, message):
    configure(quick, name, space)
    with pytest.raises(InputError, match=message):
        quick.run()
    assert not quick.study.exists()


def test_a_script_that_tunes_at_import_is_refused_and_its_old_results_stay(quick):
    (old := quick.folder / "old/untitled_project/results.json").parent.mkdir(parents=True)
    old.write_text("precious")
    with (quick.folder / "builders.py").open("a") as file:
        file.write("keras_tuner.Hyperband(mlp, 'val_loss', directory='old', overwrite=True)")
    configure(quick, "mlp")
    with pytest.raises(InputError, match='under `if __name__ == "__main__":`'):
        quick.run()
    assert old.read_text() == "precious"


def test_a_builder_gets_mixed_precision_with_a_float32_head():
    fresh_session("mixed_bfloat16", 0)
    model, _ = BuilderRecipe(builders.mlp, defaults(), {}, "val_accuracy").build(SHAPE)
    assert [layer.compute_dtype for layer in model.layers[-2:]] == ["bfloat16", "float32"]


def test_a_builder_that_needs_float32_gets_it(quick, monkeypatch):
    monkeypatch.setattr(
        "cluster.study.planning.launchers.best_precision", lambda on_gpu: "mixed_bfloat16"
    )
    configure(quick, "only_float32")
    assert study.check("s.yaml", {"precision": "auto"}).findings.precision == "float32"


def test_hyper_xception_is_tuned_like_any_builder(quick):
    small = {"sep_num_filters": 8, "conv2d_num_filters": 8, "num_residual_blocks": 1}
    search = {"sampler": "random", "trials": 1, "max_epochs": 1}
    quick.configure(**DIGITS, model="hyper_xception", space=small, search=search)
    (result,) = quick.run().results
    assert result.status == "completed"
    assert {"kernel_size", "learning_rate", *small} <= set(result.params)


def test_hyper_resnet_is_sized_to_the_data_and_gets_one_hot_labels():
    fresh_session("float32", 0)
    _, encoding = BuilderRecipe(application("hyper_resnet", SHAPE), defaults(), {}, "").build(SHAPE)
    assert (encoding.image, encoding.one_hot) == ((8, 8, 1), 10)


def test_a_failure_before_the_first_hp_call_rules_out_no_other_trial(quick):
    with (quick.folder / "builders.py").open("a") as file:
        file.write(
            "import os\n"
            "def unlucky(hp):\n"
            "    if os.path.exists('runs') and not os.path.exists('once'):\n"
            "        os.mkdir('once')\n"
            "        raise MemoryError\n"
            "    return _small(layers.Dropout(hp.Float('rate', 0, 0.5)))\n"
        )
    configure(quick, "unlucky", sampler="random", trials=2, max_epochs=1)
    assert [result.status for result in quick.run().results] == ["completed", "failed"]


SHARED = {
    "at import": "TRUNK = trunk()\nshared = lambda hp: _small(TRUNK, drop(hp))",
    "on first use": "once = functools.cache(trunk)\nshared = lambda hp: _small(once(), drop(hp))",
    "in a neighbour": "from neighbour import TRUNK\nshared = lambda hp: _small(TRUNK, drop(hp))",
}


@pytest.mark.parametrize("made", SHARED)
def test_weights_made_outside_build_start_each_trial_and_repeat_afresh(quick, made):
    (quick.folder / "neighbour.py").write_text(
        "import keras\nTRUNK = keras.layers.Dense(8, name='t')"
    )
    with (quick.folder / "builders.py").open("a") as file:
        file.write(
            "import functools\ntrunk = lambda: layers.Dense(8, name='t')\n"
            f"drop = lambda hp: layers.Dropout(hp.Choice('drop', [1e-9, 2e-9]))\n{SHARED[made]}"
        )
    configure(quick, "shared", {"batch_size": 150}, max_epochs=1, repeats=1 + (made == "at import"))
    with warnings.catch_warnings(action="ignore"):
        first, second = quick.run().results
    assert first.history == second.history


@pytest.mark.parametrize("jit", [False, True])
def test_the_fast_path_can_be_turned_off_and_keeps_a_builders_jit_compile(jit):
    def builder(hp):
        model = builders._small(keras.layers.BatchNormalization())
        model.compile("adam", builders.SPARSE, jit_compile=jit)
        return model

    data = load_data(Data(**DIGITS["data"]), 0, silent)[1][0]
    for fast in (True, False):
        recipe = BuilderRecipe(builder, defaults(), {}, "val_loss")
        model = Classifier(
            recipe, data, Hardware(1, 0, "float32", fast_path=fast), 0, 1
        ).engine.model
        assert model.jit_compile is jit
        assert model.steps_per_execution == (32 if fast else 1)
        assert ("update_step" in vars(model.optimizer)) == (fast and not jit)


def test_without_the_fast_path_a_study_trains_in_float32_and_stays_so(quick, monkeypatch):
    monkeypatch.setattr(
        "cluster.study.planning.launchers.best_precision", lambda on_gpu: "mixed_bfloat16"
    )
    quick.configure(**DIGITS, model="mlp", space={}, fast_path=False, objective="val_acc")
    assert study.check("s.yaml").findings.precision == "float32"
    (result,) = quick.run(search__max_epochs=1).results
    assert result.score == result.history[0]["val_accuracy"]
    with pytest.raises(InputError, match="fast_path: was false; is now true"):
        quick.run(search__max_epochs=1, fast_path=True)


@pytest.mark.parametrize("name", ["draws_from_tensorflow", "draws_in_its_loss", "own_sparse_loss"])
def test_a_checkpoint_is_not_resumed_if_the_step_has_random_state_that_it_lacks(tmp_path, name):
    data = load_data(Data(**DIGITS["data"]), 0, silent)[1][0]
    recipe = BuilderRecipe(getattr(user_models, name), defaults(), {}, "val_loss")
    trainable = Classifier(recipe, data, Hardware(1, 0, "float32"), 0, 2)
    trainable.save(tmp_path)
    if name == "own_sparse_loss":
        trainable.load(tmp_path)
        assert trainable.engine.encoding.one_hot is None
    else:
        with pytest.raises(NotResumableError, match=r"without a keras\.random\.SeedGenerator"):
            trainable.load(tmp_path)

"""Each built-in parameter does something, and what it says."""

import json
import math
import re

import keras
import numpy as np
import pytest

from cluster import study
from cluster.config.schema import Data
from cluster.worker.data import load_data, silent
from tests.support import DIGITS, write_digits
from trainables.fast_path.optimizer_internals import unwrapped
from trainables.hardware import Hardware
from trainables.models.table import MODELS
from trainables.training import engine, optimizers
from trainables.training.classifier import Classifier
from trainables.training.recipes import BuiltInRecipe
from trainables.training.schedules import Schedule

PRECISIONS = ("float32", "mixed_bfloat16", "mixed_float16")
OPTIMIZERS = MODELS["cnn"].parameters.declared["optimizer"].choices
SMALL = {
    "mlp": {"units": 4},
    "cnn": {"blocks": 2, "width": 2, "units": 4, "dense_layers": 2},
    "fast_cnn": {"blocks": 2, "width": 2},
}
# What must be set for a parameter to be read.
NEEDS = {
    "momentum": {"optimizer": "sgd"},
    "nesterov": {"optimizer": "sgd", "momentum": 0.5},
    "muon_scale": {"optimizer": "muon"},
    "decay_epochs": {"schedule": "power"},
    "decay_factor": {"schedule": "exponential"},
    "plateau_patience": {"schedule": "plateau"},
    "plateau_factor": {"schedule": "plateau"},
    "inner_activation": {"convs_per_block": 2},
    "batch_norm_position": {"batch_norm": True},
    "padding": {"blocks": 1},
    "stride": {"blocks": 1},
    "clip_value": {"clip_norm": 1.0},
    "views": {"shift": 1},
}


@pytest.fixture(scope="module")
def digits():
    return load_data(Data(**DIGITS["data"]), 0, silent)[1][0]


def classifier(data, model, precision="float32", **params):
    return Classifier(
        BuiltInRecipe(model, SMALL[model] | params), data, Hardware(1, 0, precision), 0, 4
    )


def dialled(renormalise=False, **params):
    values = MODELS["mlp"].parameters.with_defaults(params)
    optimizer = optimizers.build(values, Schedule(values, 1, 1), renormalise)
    optimizers.set_runtime_parameters(optimizer, values)
    return optimizer


def behaviour(data, model, params):
    """All that training depends on, found without compiling a step."""
    made = classifier(data, model, **params)
    network, optimizer = made.engine.model, made.engine.model.optimizer
    layers = json.dumps([layer.get_config() for layer in network.layers], default=str)
    seen = [re.sub(r'"name": "\w+"', "", layers), [part.tobytes() for part in made.batches(1)[0]]]
    variables, random = network.trainable_variables, np.random.default_rng(0)
    for step in (1, 35):  # in a warm-up, and late enough for every schedule to have parted
        optimizer.iterations.assign(step)
        optimizer.apply([random.normal(size=v.shape).astype("float32") for v in variables])
    seen += [weight.tobytes() for weight in network.get_weights()]
    seen.append(len(made.engine.predictor.layers))
    made._fit = lambda epoch: {"val_loss": epoch}
    for epoch in range(1, 5):
        made.train_epoch(epoch)
        seen += [float(optimizer.learning_rate), made.should_stop()]
    return seen


def other_values(parameter, now):
    if parameter.choices:
        return [choice for choice in parameter.choices if choice != now]
    if parameter.kind is bool:
        return [not now]
    return [(now or 0) + 1] if parameter.kind is int else [now / 2 if now else 0.3]


def each_parameter():
    seen = set()
    for model in SMALL:  # test_pretrained.py has the model that needs a backbone
        parameters = MODELS[model].parameters
        for name, parameter in parameters.declared.items():
            # The optimizer and the loop are one code for all; the layers are each model's own.
            own = model == "fast_cnn" and name in (
                "blocks",
                "width",
                "growth",
                "convs_per_block",
                "dropout",
                "l2",
            )
            if name not in seen or own or name in ("activation", "input_batch_norm"):
                yield model, name
                yield from [(model, f"{name}_1")] if parameter.layers else []
            seen.add(name)


@pytest.mark.parametrize(("model", "name"), list(each_parameter()))
def test_changing_a_parameter_changes_the_model_the_optimizer_or_the_batches(digits, model, name):
    base = NEEDS.get(name.removesuffix("_1"), {})
    values = MODELS[model].parameters.with_defaults(SMALL[model] | base)
    others = other_values(MODELS[model].parameters.find(name), values[name.removesuffix("_1")])
    seen = [
        behaviour(digits, model, base | change) for change in [{}, *({name: v} for v in others)]
    ]
    assert all(one != other for at, one in enumerate(seen) for other in seen[:at])


def outcome(data, model, precision, params):
    """The outputs after two real steps, and when it would stop. Tracing would take much longer."""
    made = classifier(data, model, precision, **params)
    trainer, batches = made.engine.trainer, made.batches(1)
    trainer.jit_compile, trainer.run_eagerly, trainer.steps_per_execution = False, True, 1
    if precision == "mixed_float16":
        trainer.optimizer.dynamic_scale.assign(64)  # or the first steps overflow, and are skipped
    trainer.train_on_batch(*batches[0])
    made._fit, stops = lambda epoch: {"val_loss": epoch}, []
    for epoch in range(1, 4):
        made.train_epoch(epoch)
        stops.append(made.should_stop())
    unwrapped(trainer.optimizer).iterations.assign(2 * len(batches) + 1)
    trainer.train_on_batch(*batches[1])
    outputs = made.engine.predictor(data.validation.take(slice(8)))
    return np.append(keras.ops.convert_to_numpy(outputs), stops)


@pytest.mark.long
@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("model", SMALL)
def test_each_parameter_changes_what_each_model_learns(digits, monkeypatch, model, precision):
    monkeypatch.setattr(engine, "_idle", type(engine._idle)(maxlen=2))  # these run eagerly
    # With fewer units, all may be dead.
    common = {"learning_rate": 0.02} | {n: 8 for n in ("width", "units") if n in SMALL[model]}
    changed = {"clip_value": 1e-3, "clip_norm": 1e-3, "activation": "tanh", "schedule": "cosine"}
    changed["rotation"] = 30
    declared, baselines, idle = MODELS[model].parameters.declared, {}, []
    names = [*declared, *(f"{name}_1" for name in declared if declared[name].layers)]
    for name in names:
        if (model, name) == ("fast_cnn", "normalization"):
            continue  # whitening undoes it, as the next test shows
        shared = name if name in declared else name.removesuffix("_1")
        base = common | NEEDS.get(shared, {})
        if (key := str(base)) not in baselines:
            baselines[key] = outcome(digits, model, precision, base)
        now = MODELS[model].parameters.with_defaults(SMALL[model] | base)[shared]
        value = changed.get(name) or other_values(declared[shared], now)[0]
        after = outcome(digits, model, precision, base | {name: value})
        assert np.isfinite(after).all(), name
        idle += [name] * np.allclose(after, baselines[key], rtol=0, atol=1e-5)
    assert idle == []
    np.testing.assert_array_equal(outcome(digits, model, precision, common), baselines[str(common)])


def test_whitening_undoes_normalisation(digits):
    def whitened(normalization):
        made = classifier(digits, "fast_cnn", normalization=normalization).engine
        images = made.encoding.images(digits.validation.take(slice(8)))
        return np.asarray(made.model.get_layer("whitening")(images))

    for normalization in ("symmetric", "none"):
        np.testing.assert_allclose(whitened(normalization), whitened("unit"), atol=1e-3)


def each_optimizer():
    for at, optimizer in enumerate(OPTIMIZERS):
        for shift, precision in enumerate(PRECISIONS):
            is_quick = precision == "mixed_float16" and optimizer in ("adam", "muon")
            model = list(MODELS)[(at + shift + 2) % 3]
            yield pytest.param(
                model, optimizer, precision, marks=() if is_quick else pytest.mark.long
            )


@pytest.mark.parametrize(("model", "optimizer", "precision"), list(each_optimizer()))
def test_each_optimizer_learns_with_all_its_options_at_once(digits, model, optimizer, precision):
    keys = {"optimizer": optimizer, "learning_rate": 0.3 if optimizer == "sgd" else 0.01}
    keys |= {"clip_value": 0.1, "clip_norm": 1.0, "weight_decay": 0.01, "l1": 1e-5, "l2": 1e-4}
    keys |= {"momentum": 0.5, "nesterov": True, "muon_scale": 5.0, "warmup": 0.1, "dropout": 0.1}
    keys |= {"width": 8, "units": 16, "blocks": 1, "batch_norm": True, "batch_size": 32}
    trainable = classifier(digits, model, precision, **keys)
    first, _, third = (trainable.train_epoch(epoch)["loss"] for epoch in (1, 2, 3))
    assert third < 0.9 * first


def norms_under_muon(decay, steps):
    """A renormalised kernel's norm after each of some random steps, as a share of the usual."""
    keys = {"optimizer": "muon", "learning_rate": 0.02, "muon_scale": 5.0, "momentum": 0.0}
    optimizer, random = dialled(True, **keys, weight_decay=decay), np.random.default_rng(0)
    variables = [keras.Variable(random.normal(size=(64, n)), dtype="float32") for n in (4, 1)]
    norms = []
    for _ in range(steps):
        optimizer.apply(
            [random.normal(size=v.shape).astype("float32") for v in variables], variables
        )
        norms.append(np.linalg.norm(variables[0].numpy()) / 2)
    return np.array(norms)


def test_weight_decay_shrinks_a_renormalised_kernel_until_its_steps_make_up_for_it():
    plain, decayed = norms_under_muon(None, 100), norms_under_muon(2.0, 100)
    np.testing.assert_allclose(plain, 1, atol=0.03)
    np.testing.assert_allclose(decayed[:5], (1 - 0.02 * 2) ** np.arange(1, 6), atol=0.04)
    balance = 0.1 / math.sqrt(0.1**2 + 2 * 0.02 * 2)  # where an ordinary kernel's norm settles
    assert decayed[-20:].mean() == pytest.approx(balance, rel=0.1)
    np.testing.assert_allclose(norms_under_muon(1e-7, 20), plain[:20], atol=1e-6)


def test_weight_decay_under_muon_survives_a_pause_and_adds_one_number_to_a_checkpoint(
    digits, tmp_path
):
    trainable = classifier(digits, "fast_cnn", weight_decay=2.0)
    trainable.train_epoch(1)
    trainable.save(tmp_path)
    unbroken = trainable.train_epoch(2)
    kernel = trainable.engine.model.layers[2].kernel.numpy()
    assert np.linalg.norm(kernel) < 0.9 * math.sqrt(kernel.shape[-1])
    del trainable
    (trainable := classifier(digits, "fast_cnn", weight_decay=2.0)).load(tmp_path)
    assert trainable.train_epoch(2) == unbroken
    # Checkpoints list their variables by position, so one more would orphan the older ones.
    without = classifier(digits, "fast_cnn").engine.training_state
    assert len(trainable.engine.training_state) == len(without) + 1


FORMULAS = {
    "constant": lambda t, f: 1,
    "linear": lambda t, f: 1 - f,
    "cosine": lambda t, f: (1 + math.cos(math.pi * f)) / 2,
    "power": lambda t, f: 1 / (1 + t / 3),
    "exponential": lambda t, f: 0.5 ** (t / 3),
    "piecewise": lambda t, f: 0.5 ** (t // 3),
    "1cycle": lambda t, f: np.interp(f, [0, 0.45, 0.9, 1], [0.1, 1, 0.1, 0]),
}


@pytest.mark.parametrize("name", FORMULAS)
@pytest.mark.parametrize("warm", [0, 20])
def test_schedules_follow_their_formulas(name, warm):
    keys = {"schedule": name, "learning_rate": 2.0, "decay_epochs": 3, "decay_factor": 0.5}
    schedule = Schedule(keys | {"warmup": warm / 100}, steps_per_epoch=10, max_epochs=10)
    warm *= name != "1cycle"
    for step in (0, 7, 19, 20, 44, 45, 51, 89, 95, 99):
        after = max(0, step - warm)
        expected = FORMULAS[name](after / 10, after / (100 - warm)) * min(
            1, (step + 1) / (warm + 1)
        )
        assert float(schedule(step)) == pytest.approx(2 * expected, abs=1e-5)


@pytest.mark.parametrize("schedule", MODELS["mlp"].parameters.declared["schedule"].choices)
def test_every_schedule_survives_a_pause_exactly(digits, tmp_path, schedule):
    keys = {"schedule": schedule, "warmup": 0.3, "plateau_patience": 1, "learning_rate": 0.3}
    keys |= {"dropout": 0.2, "cutout": 2, "optimizer": "sgd", "nesterov": True}
    trainable = classifier(digits, "mlp", **keys)
    unbroken = [trainable.train_epoch(epoch) for epoch in range(1, 5)]
    for epoch in range(1, 5):
        del trainable
        trainable = classifier(digits, "mlp", **keys)
        if epoch > 1:
            trainable.load(tmp_path)
        assert trainable.train_epoch(epoch) == unbroken[epoch - 1]
        trainable.save(tmp_path)


@pytest.mark.parametrize("loss_scale", [None, 1024.0])
@pytest.mark.parametrize(
    ("keys", "step"),
    [
        ({"clip_value": 3.5}, [3, 3.5]),
        ({"clip_norm": 1}, [0.6, 0.8]),
        ({"clip_value": 3, "clip_norm": 2**0.5}, [1, 1]),
        ({"clip_value": 3.5, "clip_norm": 10}, [3, 3.5]),
    ],
)
def test_unscaled_gradients_are_clipped_by_value_and_then_by_norm(keys, step, loss_scale):
    optimizer = dialled(**keys, optimizer="sgd", learning_rate=1)
    if loss_scale:
        optimizer = keras.optimizers.LossScaleOptimizer(optimizer, loss_scale)
    optimizer.build([variable := keras.Variable(np.zeros(2, "float32"))])
    gradients = [keras.ops.convert_to_tensor(np.float32([3, 4]) * (loss_scale or 1))]
    if keras.backend.backend() == "jax":
        state = [v.value for v in optimizer.variables]
        (variable,), _ = optimizer.stateless_apply(state, gradients, [variable.value])
    else:
        optimizer.apply(gradients, [variable])
    np.testing.assert_allclose(-keras.ops.convert_to_numpy(variable), step, rtol=1e-5)


def test_widths_taper_unless_a_layer_has_its_own(digits):
    keys = {"width": 4, "growth": 2, "blocks": 3, "width_2": 5, "units": 40, "taper": 0.5}
    weights = classifier(digits, "cnn", **keys).engine.model.weights
    assert [w.shape[-1] for w in weights if len(w.shape) > 1] == [4, 5, 16, 40, 20, 10]


def test_reported_losses_leave_out_smoothing_and_penalties(digits):
    still = {"learning_rate": 1e-12, "units": 32}
    plain = classifier(digits, "mlp", **still).train_epoch(1)
    assert classifier(digits, "mlp", **still, l2=1.0, label_smoothing=0.5).train_epoch(
        1
    ) == pytest.approx(plain, rel=1e-5)


@pytest.mark.parametrize("model", ["cnn", "builders.py:mlp"])
def test_the_export_includes_normalisation_and_test_time_views(quick, model):
    write_digits(quick.folder / "data")
    space = {"normalization": "standard", "test_flip": True, "test_shift": 1}
    keys = {"search": {"trials": 1, "max_epochs": 2}, "precision": "float32", "space": space}
    quick.configure(trainable=None, model=model, data={"path": "data"}, **keys)
    last = quick.run().results[0]
    study.export("runs/s", "model.keras")
    exported = keras.models.load_model("model.keras")
    held_out = load_data(Data(path="data"), 0, silent)[1][0].validation
    output = exported.predict_on_batch(pixels := held_out.images.astype("float32"))
    assert np.mean(output.argmax(1) == held_out.labels) == pytest.approx(last.score)
    loss = -np.log(output[range(len(output)), held_out.labels]).mean()
    assert loss == pytest.approx(last.history[last.best_epoch - 1]["val_loss"], rel=1e-3)
    scaled = np.asarray(exported.get_layer("normalization")(pixels))
    assert (scaled.mean(), scaled.std()) == pytest.approx((0, 1), abs=0.05)


def test_lr_find_suggests_a_range_that_trains_and_can_be_pasted(quick):
    from tunefleet.cli import text

    quick.configure(**DIGITS, model="mlp", space={"units": [16, 64, 256], "schedule": "cosine"})
    found = study.lr_find("s.yaml")
    assert found.params["units"] == 64
    assert found.range[0] < found.suggested < found.range[1] < found.rates[-1] < 10
    pasted = text.rate_test(found).splitlines()[-1]
    keys = "name: s\nmodel: mlp\ndata: {dataset: digits}\nsearch: {trials: 3, max_epochs: 3}\n"
    (quick.folder / "s.yaml").write_text(f"{keys}space:\n{pasted}")
    assert quick.run().results[0].score > 0.85


def test_lr_find_takes_a_builder_and_refuses_a_trainable(quick):
    quick.configure(**DIGITS, model="builders.py:mlp", space={})
    assert 1e-4 < study.lr_find("s.yaml", steps=150).suggested < 0.1
    quick.configure()
    with pytest.raises(study.InputError, match="lr-find needs a model"):
        study.lr_find("s.yaml")

"""TensorFlow's fused kernels are used where they compute what Keras does, and only there."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers
from keras.optimizers import Adam, AdamW

from cluster.config.schema import Data
from cluster.worker.data import load_data, silent
from tests.support import DIGITS
from trainables.fast_path import fusing
from trainables.fast_path.fusing import fuse
from trainables.hardware import Hardware
from trainables.training import engine
from trainables.training.classifier import Classifier
from trainables.training.engine import fresh_session
from trainables.training.recipes import BuiltInRecipe

pytestmark = pytest.mark.skipif(
    keras.backend.backend() != "tensorflow", reason="only TensorFlow has these kernels"
)
BATCH_NORM, ADAM, GELU, ALONG_BATCH = "FusedBatchNormV3", "ResourceApplyAdam", "IdentityN", "Conv3D"


@pytest.fixture(scope="module")
def digits():
    return load_data(Data(**DIGITS["data"]), 0, silent)[1][0]


def fused_in(graph):
    """Which fused kernels a traced function holds, in its branches too."""
    definition = graph.graph.as_graph_def()
    nodes = [*definition.node, *(n for f in definition.library.function for n in f.node_def)]
    found = {node.op for node in nodes} & {BATCH_NORM, ADAM, ALONG_BATCH}
    # Our GELU is known by the IdentityN that a custom gradient leaves.
    ours = any(node.op == GELU and "activation" in node.name for node in nodes)
    return found | ({GELU} if ours else set())


def traced_step(model, batch):
    return tf.function(model.train_step, autograph=False).get_concrete_function(batch)


@pytest.mark.parametrize("precision", ["float32", "mixed_bfloat16"])
@pytest.mark.parametrize(
    "options",
    [
        {"optimizer": "adam", "input_batch_norm": True},
        {"optimizer": "adamw", "clip_value": 0.1, "clip_norm": 1.0},
    ],
    ids=["adam", "adamw"],
)
def test_fused_kernels_train_as_keras_does(digits, monkeypatch, options, precision):
    def trained():
        engine._idle.clear()
        keys = {"blocks": 2, "width": 8, "dense_layers": 0, "batch_norm": True, "batch_size": 150}
        recipe = BuiltInRecipe("cnn", keys | options | {"activation": "gelu", "pooling": "average"})
        trainable = Classifier(recipe, digits, Hardware(1, 0, precision), 0, 4)
        model, batches = trainable.engine.model, trainable.batches(1)
        batches = [tuple(map(tf.constant, batches[n])) for n in range(len(batches))]
        before, step = model.get_weights(), traced_step(model, batches[0])
        losses = [float(step(batch)["loss"]) for batch in batches]
        moves = [new - old for new, old in zip(model.get_weights(), before, strict=True)]
        return fused_in(step), losses, moves

    fused = trained()
    monkeypatch.setattr(fusing, "fuse", lambda model: None)
    plain = trained()
    engine._idle.clear()
    is_exact = precision == "float32"
    assert fused[0] == {BATCH_NORM, ADAM, GELU} | (set() if is_exact else {ALONG_BATCH})
    assert plain[0] == set()
    assert fused[1] == pytest.approx(plain[1], rel=1e-5 if is_exact else 2e-3)
    for ours, theirs in zip(fused[2], plain[2], strict=True):
        assert np.abs(ours - theirs).mean() < (1e-3 if is_exact else 0.1) * np.abs(theirs).mean()


def own_model(middle=None, optimizer=Adam, policy="float32"):
    fresh_session(policy, 0)
    body = [layers.Conv2D(8, 3, use_bias=False), *(middle() if middle else [])]
    model = keras.Sequential([keras.Input((6, 6, 2)), *body, layers.Flatten(), layers.Dense(2)])
    model.compile(optimizer(), "mse")
    model.optimizer.build(model.trainable_variables)
    return model


def fused_with_the_same_result(tolerance=1e-5, **how):
    """The fused kernels in a user's model, once it is seen to train as it does without."""
    random, results = np.random.default_rng(0), []
    batch = tuple(tf.constant(random.normal(size=s), tf.float32) for s in [(8, 6, 6, 2), (8, 2)])
    for prepare in (lambda model: None, fuse):
        prepare(model := own_model(**how))
        step = traced_step(model, batch)
        for _ in range(4):
            step(batch)
        results.append([*model.get_weights(), *(v.numpy() for v in model.optimizer.variables)])
    for ours, theirs in zip(*results, strict=True):
        np.testing.assert_allclose(np.float64(ours), np.float64(theirs), tolerance, tolerance)
    return fused_in(step)


class HalvedAdam(Adam):
    def assign_sub(self, variable, value):
        super().assign_sub(variable, value / 2)


OPTIMIZERS = {
    "moving average": (lambda: Adam(use_ema=True, ema_overwrite_frequency=2), True),
    "accumulation": (lambda: Adam(gradient_accumulation_steps=2), True),
    "decay and clipping": (lambda: AdamW(weight_decay=0.5, clipnorm=0.1), True),
    "schedule": (lambda: Adam(keras.optimizers.schedules.CosineDecay(0.01, 4)), True),
    "rate in float64": (lambda: Adam(lambda: tf.constant(0.01, tf.float64)), True),
    "loss scale": (lambda: keras.optimizers.LossScaleOptimizer(Adam()), True),
    "other numbers": (lambda: Adam(beta_1=0, beta_2=np.float64(0.9), epsilon=0.1), True),
    "beta in a variable": (lambda: Adam(beta_1=tf.Variable(0.5)), False),
    "amsgrad": (lambda: Adam(amsgrad=True), False),
    "subclass": (HalvedAdam, False),
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_adam_is_fused_only_where_its_steps_stay_the_same(name):
    optimizer, is_fused = OPTIMIZERS[name]
    assert fused_with_the_same_result(optimizer=optimizer) == ({ADAM} if is_fused else set())


def doubled(layer):
    plain = layer.call
    layer.call = lambda inputs, **options: 2 * plain(inputs, **options)
    return [layer]


def norm(**options):
    return [layers.BatchNormalization(momentum=0.5, **options)]


LAYERS = {
    "shared": (lambda: 2 * [*norm(), layers.Activation("gelu")], {BATCH_NORM, GELU}),
    "nested": (lambda: [keras.Sequential(norm())], {BATCH_NORM}),
    "constraint": (lambda: norm(gamma_constraint="unit_norm", center=False), {BATCH_NORM}),
    "frozen": (lambda: norm(trainable=False), set()),
    "masked": (lambda: [layers.ReLU(threshold=1), layers.Masking(), *norm()], set()),
    "other axis": (lambda: norm(axis=1), set()),
    "synchronized": (lambda: norm(synchronized=True), set()),
    "renorm": (lambda: norm(renorm=True), set()),
    "weights in bfloat16": (lambda: norm(dtype="bfloat16"), set()),
    "float64": (lambda: [layers.Activation("gelu", dtype="float64")], set()),
    "replaced gelu": (lambda: doubled(layers.Activation("gelu")), set()),
}


@pytest.mark.filterwarnings("ignore:.*does not support masking")
@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_is_fused_only_where_it_computes_the_same(name):
    middle, expected = LAYERS[name]
    assert fused_with_the_same_result(middle=middle, optimizer=keras.optimizers.SGD) == expected


def test_a_narrow_convolution_keeps_its_lora():
    def middle():
        (layer := layers.Conv2D(4, 2)).build((None, 4, 4, 8))
        layer.enable_lora(2, b_initializer="he_normal")
        return [layer]

    how = {"middle": middle, "optimizer": keras.optimizers.SGD, "policy": "mixed_bfloat16"}
    assert fused_with_the_same_result(2e-3, **how) == {ALONG_BATCH}


def test_a_stateless_call_returns_the_moving_statistics_and_changes_none():
    model, images, results = own_model(norm), tf.random.normal((8, 6, 6, 2)), []
    before = model.get_weights()
    for prepare in (lambda model: None, fuse):
        prepare(model)
        state = (model.trainable_variables, model.non_trainable_variables)
        results.append(model.stateless_call(*state, images, training=True)[1])
    np.testing.assert_allclose(*results, atol=1e-5)
    np.testing.assert_equal(model.get_weights(), before)


@pytest.mark.parametrize("run", [lambda f: f, tf.function], ids=["eager", "traced"])
def test_a_penalty_on_gradients_has_the_same_gradients(run):
    model = own_model(lambda: [*norm(), layers.Activation("gelu")])
    images = tf.random.normal((8, 6, 6, 2))

    def gradients():
        with tf.GradientTape() as outer:
            with tf.GradientTape() as inner:
                inner.watch(images)
                outputs = model(images, training=True)
            penalty = tf.reduce_sum(tf.square(inner.gradient(outputs, images)))
        return outer.gradient(penalty, model.trainable_weights[:-1])

    plain = gradients()
    fuse(model)
    for ours, theirs in zip(run(gradients)(), plain, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4 * np.abs(theirs).max())


def test_fusing_again_takes_in_a_new_optimizer_and_wraps_nothing_twice():
    fresh_session("mixed_bfloat16", 0)
    body = [layers.Conv2D(8, 3), *norm(), layers.Activation("gelu")]
    fuse(model := keras.Sequential([keras.Input((6, 6, 2)), *body]))  # it has no optimizer yet
    methods = [body[0].convolution_op, body[1].call, body[2].call]
    for _ in range(2):
        model.compile(Adam(), "mse")
        fuse(model)
        update = model.optimizer.update_step
        fuse(model)
        assert model.optimizer.update_step is update
    assert [body[0].convolution_op, body[1].call, body[2].call] == methods
    step = traced_step(model, (tf.ones((2, 6, 6, 2)), tf.ones((2, 4, 4, 8))))
    assert fused_in(step) == {BATCH_NORM, ADAM, GELU, ALONG_BATCH}


@pytest.mark.parametrize("padding", ["valid", "same"])
@pytest.mark.parametrize(("kernel", "stride"), [(1, 1), (3, 1), ((2, 4), 1), (3, 2)])
def test_a_narrow_convolution_runs_along_the_batch_with_the_same_result(padding, kernel, stride):
    fresh_session("mixed_bfloat16", 0)
    convolution = layers.Conv2D(6, kernel, stride, padding)
    model = keras.Sequential([keras.Input((9, 5, 4)), convolution])
    model.compile("sgd")
    images = tf.random.normal((3, 9, 5, 4))

    def step():
        with tf.GradientTape() as tape:
            tape.watch(images)
            outputs = model(images)
            loss = tf.reduce_sum(tf.square(tf.cast(outputs, tf.float32)))
        return tf.cast(outputs, tf.float32), *tape.gradient(loss, [images, convolution.kernel])

    plain = step()
    fuse(model)
    graph = tf.function(step).get_concrete_function()
    assert ("Conv3D" in {op.type for op in graph.graph.get_operations()}) == (stride == 1)
    for ours, theirs in zip(graph(), plain, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=0.03 * np.abs(theirs).max())


@pytest.mark.parametrize("side", [1, 2, 6])
def test_depthwise_and_gelu_layers_keep_their_outputs_and_gradients(side):
    fresh_session("float32", 0)
    inner = [
        layers.DepthwiseConv2D(3, padding="same"),
        layers.SeparableConv2D(4, (4, 5), padding="same"),
        layers.Dense(3, "gelu"),
    ]
    model = keras.Sequential([keras.Input((side, side, 4)), *inner])
    images = np.random.default_rng(0).normal(0, 3, (2, side, side, 4)).astype(np.float32)

    def outputs_and_gradients():
        with tf.GradientTape() as tape:
            outputs = model(images)
        return [outputs, *tape.gradient(outputs, model.trainable_weights)]

    expected, config = outputs_and_gradients(), [layer.get_config() for layer in inner]
    fuse(model)
    for found, wanted in zip(outputs_and_gradients(), expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-4)
    assert [layer.get_config() for layer in inner] == config

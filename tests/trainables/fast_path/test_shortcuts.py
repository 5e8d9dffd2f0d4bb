"""A chain of layers gives the same outputs and gradients with shortcuts as without."""

import random

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from trainables.fast_path.shortcuts import take_shortcuts
from trainables.training.engine import fresh_session
from trainables.training.recipes import Recipe

pytestmark = pytest.mark.skipif(
    keras.backend.backend() != "tensorflow", reason="gradients and graphs are TensorFlow's here"
)
CROP, COMPOSE, POOL_FIRST = "crop", "compose", "pool first"
EVERY = {CROP, COMPOSE, POOL_FIRST}


def convolution(filters=24, kernel=3, **options):
    return layers.Conv2D(filters, kernel, bias_initializer="random_normal", **options)


def drawn(pick, wanted):
    """A random model that offers these shortcuts and no other."""
    first = convolution(
        pick([16, 24]),
        pick([1, 3, (2, 3)]),
        activation=None if COMPOSE in wanted else pick(["relu", "gelu", "tanh"]),
        use_bias=pick([True, True, False]),
    )
    second = convolution(
        pick([2, 8]),
        pick([3, (2, 3), (3, 2)]),
        strides=pick([1, 1, 2, (2, 1)]),
        # With neither, nothing would be left to move behind the pooling.
        **pick([{}, {"activation": "relu"}, {"activation": "relu", "use_bias": False}]),
    )
    kind = layers.MaxPooling2D if POOL_FIRST in wanted else layers.AveragePooling2D
    pool = kind(pick([2, 3]), strides=2)
    last = pick([layers.BatchNormalization(), convolution(3, padding="same", activation="tanh")])
    # The sides that every window fits exactly, and then a row or a column to spare.
    sides = np.array([pick([2, 3, 4]), pick([2, 3, 4])])
    for layer in (pool, second, first):
        sides = (sides - 1) * layer.strides + (getattr(layer, "pool_size", 0) or layer.kernel_size)
    sides += pick([(0, 1), (1, 0), (1, 1)]) if CROP in wanted else 0
    body = [first, second, pool, last, layers.Flatten(), layers.Dense(3)]
    return keras.Sequential([keras.Input((*sides.tolist(), 3)), *body])


def outputs_and_gradients(model, images):
    with tf.GradientTape() as tape:
        outputs = model(images, training=True)
        loss = tf.reduce_sum(tf.sin(outputs)) + sum(model.losses)
    return [outputs, *tape.gradient(loss, model.trainable_weights)]


def arithmetic(model, images):
    """The first convolution's input shape, the convolutions of images, and those pooled at once."""
    graph = tf.function(lambda x: model(x, training=True), autograph=False)
    operations = graph.get_concrete_function(images).graph.get_operations()
    of_images = [
        op for op in operations if op.type == "Conv2D" and op.inputs[0].shape[0] == len(images)
    ]
    pools = [op for op in operations if op.type == "MaxPool"]
    direct = sum(op.inputs[0].op in of_images for op in pools)
    return of_images[0].inputs[0].shape, len(of_images), direct


def shortcuts_taken(model, shape=None):
    """Read from the traced graph, once outputs and gradients are seen to be unchanged."""
    images = tf.random.uniform((2, *(shape or model.input_shape[1:])))
    plain, (shape, count, direct) = outputs_and_gradients(model, images), arithmetic(model, images)
    take_shortcuts(model)
    for ours, theirs in zip(outputs_and_gradients(model, images), plain, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4 * max(1, np.abs(theirs).max()))
    new_shape, new_count, new_direct = arithmetic(model, images)
    signs = {CROP: new_shape != shape, COMPOSE: new_count < count, POOL_FIRST: new_direct > direct}
    return {name for name, seen in signs.items() if seen}


@pytest.mark.parametrize("seed", range(32))
def test_each_shortcut_is_taken_and_changes_no_output_and_no_gradient(seed):
    fresh_session("float32", seed)
    wanted = {name for bit, name in enumerate(sorted(EVERY)) if seed >> bit & 1}
    model = drawn(random.Random(seed).choice, wanted)
    assert shortcuts_taken(model) == wanted


def centred(x):
    return x - keras.ops.mean(x)


class Standardised(layers.Conv2D):
    def convolution_op(self, inputs, kernel):
        return super().convolution_op(inputs, centred(kernel))


def with_replaced(method):
    plain = getattr(layer := convolution(), method)
    if method == "call":
        layer.call = lambda inputs: centred(plain(inputs))
    else:
        layer.convolution_op = lambda inputs, kernel: centred(plain(inputs, kernel))
    return layer


def with_lora():
    (layer := convolution()).build((None, 15, 15, 3))
    layer.enable_lora(2, b_initializer="random_normal")
    return layer


# Each replaces one of three layers that offer every shortcut: its place, and what is still taken.
VARIATIONS = {
    "none": (0, convolution, EVERY),
    "lora": (0, with_lora, EVERY),
    "constraint": (0, lambda: convolution(kernel_constraint="non_neg"), EVERY),
    "penalty": (0, lambda: convolution(kernel_regularizer="l2"), EVERY),
    "frozen": (0, lambda: convolution(trainable=False), EVERY),
    "too few filters to gain": (0, lambda: convolution(4), {CROP, POOL_FIRST}),
    "first activated": (0, lambda: convolution(activation="relu"), {CROP, POOL_FIRST}),
    "first strided": (0, lambda: convolution(strides=2), {CROP, POOL_FIRST}),
    "first padded": (0, lambda: convolution(padding="same"), {POOL_FIRST}),
    "first dilated": (0, lambda: convolution(dilation_rate=2), {POOL_FIRST}),
    "first's activity penalised": (0, lambda: convolution(activity_regularizer="l2"), {POOL_FIRST}),
    "subclass": (0, lambda: Standardised(24, 3), {POOL_FIRST}),
    "replaced call": (0, lambda: with_replaced("call"), {POOL_FIRST}),
    "replaced convolution": (0, lambda: with_replaced("convolution_op"), {POOL_FIRST}),
    "second padded": (1, lambda: convolution(padding="same"), {POOL_FIRST}),
    "second grouped": (1, lambda: convolution(groups=2), set()),
    "activation that falls": (1, lambda: convolution(activation="gelu"), {CROP, COMPOSE}),
    "activation of the whole image": (1, lambda: convolution(activation=centred), set()),
    "second's activity penalised": (1, lambda: convolution(activity_regularizer="l2"), set()),
    "average pooling": (2, lambda: layers.AveragePooling2D(2), {CROP, COMPOSE}),
    "padded pooling": (2, lambda: layers.MaxPooling2D(padding="same"), {COMPOSE, POOL_FIRST}),
}


def offering_all():
    return [convolution(), convolution(activation="relu"), layers.MaxPooling2D()]


@pytest.mark.parametrize("name", VARIATIONS)
def test_a_shortcut_is_taken_only_where_it_gives_the_same_result(name):
    fresh_session("float32", 0)
    body, (place, layer, expected) = offering_all(), VARIATIONS[name]
    body[place] = layer()
    assert shortcuts_taken(keras.Sequential([keras.Input((15, 15, 3)), *body])) == expected


def test_a_layer_that_is_used_twice_is_applied_twice():
    fresh_session("float32", 0)
    shared = convolution(3, activation="relu")
    model = keras.Sequential([keras.Input((15, 15, 3)), shared, shared, layers.MaxPooling2D()])
    assert shortcuts_taken(model) == {CROP, POOL_FIRST}


def test_images_of_no_fixed_size_are_not_cropped():
    fresh_session("float32", 0)
    model = keras.Sequential([keras.Input((None, None, 3)), *offering_all()])
    assert shortcuts_taken(model, (15, 15, 3)) == {COMPOSE, POOL_FIRST}


def test_a_mask_still_reaches_the_layers():
    fresh_session("float32", 0)
    model = keras.Sequential([keras.Input((9, 9, 1)), layers.BatchNormalization(), *offering_all()])
    images = np.random.default_rng(0).random((2, 9, 9, 1))  # a tensor would remember its mask
    mask = images[..., 0] > 0.5
    with pytest.warns(UserWarning, match="does not support masking"):
        plain = model(images, training=True, mask=mask)
        take_shortcuts(model)
        np.testing.assert_allclose(model(images, training=True, mask=mask), plain, atol=1e-5)


def test_inputs_are_converted_as_keras_converts_them():
    fresh_session("float32", 0)
    body = [layers.Rescaling(0.1), *offering_all()]
    model = keras.Sequential([keras.Input((9, 9, 1), dtype="int32"), *body])
    images = tf.random.uniform((2, 9, 9, 1), maxval=9)
    forms = (images, images[..., 0])
    plain = [model.call(form) for form in forms]
    take_shortcuts(model)
    np.testing.assert_allclose([model.call(form) for form in forms], plain, atol=1e-5)


def test_a_layer_that_is_added_later_is_called():
    fresh_session("float32", 0)
    take_shortcuts(model := keras.Sequential([keras.Input((9, 9, 1)), *offering_all()]))
    model.add(layers.GlobalMaxPooling2D())
    assert model(np.ones((2, 9, 9, 1))).shape == (2, 24)


@pytest.mark.parametrize(
    ("activation", "expected"), [(None, [(30, 5)]), ("relu", [(30, 3), (28, 3)])]
)
def test_unread_pixels_are_skipped_and_linear_convolutions_are_one(
    monkeypatch, activation, expected
):
    fresh_session("mixed_bfloat16", 0)
    body = [
        layers.Conv2D(16, 3, activation=activation),
        layers.Conv2D(16, 3),
        layers.MaxPooling2D(),
    ]
    take_shortcuts(model := keras.Sequential([keras.Input((31, 31, 3)), *body]))
    sides, convolve = [], layers.Conv2D.convolution_op

    def watched(layer, inputs, kernel):
        sides.append((inputs.shape[1], kernel.shape[0]))
        return convolve(layer, inputs, kernel)

    monkeypatch.setattr(layers.Conv2D, "convolution_op", watched)
    assert model(np.zeros((1, 31, 31, 3), np.float32)).shape == (1, 13, 13, 16)
    assert sides == expected


def test_dropout_still_acts_in_training_alone():
    fresh_session("float32", 0)
    body = [layers.Conv2D(4, 3), layers.MaxPooling2D(), layers.Dropout(0.5)]
    take_shortcuts(model := keras.Sequential([keras.Input((9, 9, 1)), *body]))
    images = np.ones((4, 9, 9, 1), np.float32)
    assert np.all(model(images).numpy())
    assert not np.all(model(images, training=True).numpy())


def test_only_a_stock_sequential_model_of_a_builders_counts_as_a_chain():
    class Own(keras.Sequential):
        pass

    inputs = keras.Input((4,))
    models = [kind([inputs, layers.Dense(2)]) for kind in (keras.Sequential, Own)]
    models.append(keras.Model(inputs, layers.Dropout(0.5)(inputs, training=True)))
    assert [Recipe.is_chain(Recipe, model) for model in models] == [True, False, False]


@pytest.mark.parametrize("own", range(3))
def test_a_layer_with_a_dtype_of_its_own_keeps_it(own):
    fresh_session("mixed_bfloat16", 0)
    kinds = [(layers.Conv2D, 16, 3), (layers.Conv2D, 16, 3), (layers.MaxPooling2D, 2)]
    body = [
        k(*sizes, dtype="float32" if at == own else None) for at, (k, *sizes) in enumerate(kinds)
    ]
    model, images = keras.Sequential([keras.Input((9, 9, 1)), *body]), np.ones((1, 9, 9, 1))
    plain = model(images)
    take_shortcuts(model)
    assert model(images).dtype == plain.dtype
    np.testing.assert_allclose(np.float32(model(images)), np.float32(plain), atol=0.02)

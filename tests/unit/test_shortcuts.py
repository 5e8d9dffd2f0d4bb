"""A chain of layers gives the same outputs and gradients with shortcuts as without."""

import random

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from trainables.engine import fresh_session
from trainables.recipes import Recipe
from trainables.shortcuts import take_shortcuts
from trainables.tensorflow_only.fusing import fuse


def drawn(pick):
    def convolution():
        return layers.Conv2D(
            pick([2, 24, 24]),
            pick([1, 3, (2, 3)]),
            strides=pick([1, 1, 1, (2, 1)]),
            padding=pick(["valid", "valid", "valid", "same"]),
            activation=pick([None, None, "relu", "gelu", lambda x: x - keras.ops.mean(x)]),
            use_bias=pick([True, True, False]),
            bias_initializer="random_normal",
            activity_regularizer=pick([None] * 5 + ["l2"]),
        )

    def other():
        pool = pick([layers.MaxPooling2D, layers.MaxPooling2D, layers.AveragePooling2D])
        pooling = pool(pick([2, 3]), strides=2, padding=pick(["valid", "valid", "same"]))
        return pick([pooling] * 3 + [layers.BatchNormalization(), layers.Activation("tanh")])

    body = [convolution(), pick([convolution, other])(), other(), convolution(), other()]
    return keras.Sequential([keras.Input((61, 40, 3)), *body, layers.Flatten(), layers.Dense(3)])


def outputs_and_gradients(model, images):
    with tf.GradientTape() as tape:
        outputs = model(images, training=True)
        loss = tf.reduce_sum(tf.sin(outputs)) + sum(model.losses)
    return [outputs, *tape.gradient(loss, model.trainable_weights)]


@pytest.mark.parametrize("seed", range(40))
def test_a_shortcut_changes_no_output_and_no_gradient(seed):
    fresh_session("float32", seed)
    model = drawn(random.Random(seed).choice)
    images = np.random.default_rng(seed).random((2, 61, 40, 3), np.float32)
    plain = outputs_and_gradients(model, images)
    take_shortcuts(model)
    for ours, theirs in zip(outputs_and_gradients(model, images), plain, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-3 * max(1, np.abs(theirs).max()))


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

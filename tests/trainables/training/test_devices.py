"""Mirroring a model over several devices."""

import tensorflow as tf

from trainables.training.devices import mirrored


def test_a_mirrored_model_can_be_built_within_the_scope_of_another():
    """A user's `fit` runs in its model's scope, and the model that validates is built there."""
    with mirrored(("CPU:0",)):
        outer = tf.Variable(0.0)
        with mirrored(("CPU:0",)):
            assert tf.Variable(0.0).distribute_strategy is outer.distribute_strategy

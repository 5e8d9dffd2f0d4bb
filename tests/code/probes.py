"""Functions for a child process to run."""

import ctypes
import os
import signal
import sys
import tempfile

import numpy as np


def describe():
    import tensorflow as tf

    return {
        "parent": os.getppid(),
        "folder": tempfile.gettempdir(),
        "colour": os.environ["COLOUR"],
        "draw": np.random.random(),
        # This raises if TensorFlow has begun to run, as it must not have before a fork.
        "threads": tf.config.threading.set_intra_op_parallelism_threads(3),
    }


def die(number):
    print("last words", file=sys.stderr)
    os.kill(os.getpid(), signal.SIGKILL) if number < 0 else os._exit(number)


def train():
    from trainables.training.engine import keras

    model = keras.Sequential([keras.layers.Conv2D(4, 3), keras.layers.Flatten()])
    model.compile("sgd", "mse", jit_compile=False)
    model.fit(np.ones((20, 3, 3, 2)), np.ones((20, 4)), batch_size=2, verbose=0)
    ctypes.CDLL(None).fflush(None)

"""keras-tuner's Hyperband over the wide builder, with its defaults."""

import json
import sys
import tempfile

import keras
import keras_tuner

from scripts.stock import workloads
from scripts.stock.wide_builder import build_model


def main(folder: str, seed: int, epochs: int, validation: float) -> None:
    keras.utils.set_random_seed(seed)
    x, y = workloads.read(folder, "train")
    with tempfile.TemporaryDirectory() as directory:
        tuner = keras_tuner.Hyperband(
            build_model, "val_accuracy", epochs, seed=1 + 1000 * seed, directory=directory
        )
        tuner.search(x, y, validation_split=validation, verbose=2)
        print(f"Best validation accuracy: {tuner.oracle.get_best_trials()[0].score:.4f}")


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))

"""A keras-tuner search of the given trials."""

import json
import sys
import tempfile
from typing import Any

import keras
import keras_tuner

from scripts.stock import workloads


def main(folder: str, seed: int, trials: list[dict[str, Any]], epochs: int, repeats: int) -> None:
    keras.utils.set_random_seed(seed)
    x, y = workloads.read(folder, "train")
    with tempfile.TemporaryDirectory() as directory:
        tuner = keras_tuner.GridSearch(
            lambda hp: workloads.build(trials[hp.Int("trial", 0, len(trials) - 1, step=1)]),
            objective="val_accuracy",
            executions_per_trial=repeats,
            directory=directory,
        )
        tuner.search(x, y, epochs=epochs, validation_split=0.1, verbose=2)
        scores = [trial.score for trial in tuner.oracle.trials.values()]
        assert len(scores) == len(trials)
        workloads.finish(tuner.get_best_models()[0], folder, scores)


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))

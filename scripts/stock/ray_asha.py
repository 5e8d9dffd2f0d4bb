"""Ray Tune's ASHA over the wide builder, with its defaults. It saves no checkpoints."""

import json
import sys
import tempfile
from typing import Any

import numpy as np
from ray import tune
from ray.tune.schedulers import ASHAScheduler

from scripts.stock import workloads

# The space that the builder declares.
SPACE = {
    "filters": tune.choice([16, 32, 48]),
    "batch_norm": tune.choice([False, True]),
    "blocks": tune.randint(1, 4),
    "dropout": tune.uniform(0.0, 0.6),
    "units": tune.choice([32, 64, 128, 256]),
    "learning_rate": tune.loguniform(1e-5, 3e-2),
    "optimizer": tune.choice(["adam", "rmsprop", "sgd"]),
}


def train(config: dict[str, Any], data: tuple[Any, Any], epochs: int, validation: float) -> None:
    import keras
    import keras_tuner

    from scripts.stock.wide_builder import build_model

    hp = keras_tuner.HyperParameters()
    for name, value in config.items():
        hp.Fixed(name, value)
    report = keras.callbacks.LambdaCallback(on_epoch_end=lambda epoch, logs: tune.report(logs))
    model = build_model(hp)
    model.fit(*data, epochs=epochs, validation_split=validation, callbacks=[report], verbose=0)


def main(folder: str, seed: int, epochs: int, validation: float, trials: int) -> None:
    np.random.seed(seed)  # which Tune's random search draws from
    data = workloads.read(folder, "train")
    with tempfile.TemporaryDirectory() as directory:
        results = tune.Tuner(
            tune.with_parameters(train, data=data, epochs=epochs, validation=validation),
            param_space=SPACE,
            tune_config=tune.TuneConfig(
                metric="val_accuracy",
                mode="max",
                num_samples=trials,
                scheduler=ASHAScheduler(max_t=epochs),
            ),
            run_config=tune.RunConfig(storage_path=directory),
        ).fit()
        assert not results.errors
        best = results.get_dataframe("val_accuracy", "max")["val_accuracy"].max()
        print(f"Best validation accuracy: {best:.4f}")


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))

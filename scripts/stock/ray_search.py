"""A Ray Tune search of the given trials, with a checkpoint after each epoch."""

import json
import sys
import tempfile
from typing import Any

from ray import tune

from scripts.stock import workloads


def train(config: dict[str, Any], data: tuple[Any, Any], epochs: int) -> None:
    import keras

    keras.utils.set_random_seed(config["seed"])
    model = workloads.build(config["params"])

    def report(epoch: int, logs: dict[str, float]) -> None:
        with tempfile.TemporaryDirectory() as directory:
            model.save(f"{directory}/model.keras")
            tune.report(logs, checkpoint=tune.Checkpoint.from_directory(directory))

    callback = keras.callbacks.LambdaCallback(on_epoch_end=report)
    model.fit(*data, epochs=epochs, validation_split=0.1, callbacks=[callback], verbose=0)


def main(
    folder: str, seed: int, trials: list[Any], epochs: int, repeats: int, reuse: bool = False
) -> None:
    seeds = [seed * repeats + repeat for repeat in range(repeats)]
    with tempfile.TemporaryDirectory() as directory:
        results = tune.Tuner(
            tune.with_parameters(train, data=workloads.read(folder, "train"), epochs=epochs),
            param_space={"params": tune.grid_search(trials), "seed": tune.grid_search(seeds)},
            tune_config=tune.TuneConfig(metric="val_accuracy", mode="max", reuse_actors=reuse),
            run_config=tune.RunConfig(storage_path=directory),
        ).fit()
        import keras

        best = results.get_best_result(scope="all").get_best_checkpoint("val_accuracy", "max")
        assert best and not results.errors
        scores = results.get_dataframe("val_accuracy", "max")["val_accuracy"].tolist()
        workloads.finish(keras.models.load_model(f"{best.path}/model.keras"), folder, scores)


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))

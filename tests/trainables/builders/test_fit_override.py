"""What a HyperModel's own `fit` may return, and how it may train."""

import shutil
import warnings
from contextlib import suppress

import numpy as np
import pytest

from cluster import study
from cluster.study import InputError
from tests.support import DIGITS, ROOT, KilledError
from trainables.builders.array_batches import ArrayBatches, Augmentation, EpochBatches
from trainables.training.batches import Encoding, mixed_order

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def configure(project, name, space=None, keys=None, **search):
    shutil.copy(ROOT / "tests/code/fits.py", project.folder)
    search = {"sampler": "grid", "max_epochs": 3, "min_epochs": 3} | search
    keys = {"space": {"rate": 0.02} if space is None else space, "search": search} | (keys or {})
    project.configure(
        **DIGITS, model=f"fits.py:{name}", precision="float32", resources={"workers": 1}, **keys
    )


def paused_after_each_epoch(project):
    project.steps_before_kill = 1
    while True:
        with suppress(KilledError):
            return project.run()


def test_a_returned_loss_is_minimised_and_the_study_goes_on_with_that_objective(quick):
    configure(quick, "ReturnsALoss", {}, trials=1)
    with pytest.warns(UserWarning, match="fit returns val_loss .* so that is minimised"):
        quick.run()
    best, worst = (outcome := quick.run(search__trials=2)).results
    assert (outcome.config.objective.metric, best.params["rate"]) == ("val_loss", 0.02)
    assert best.score == min(epoch["val_loss"] for epoch in best.history) < worst.score
    with pytest.raises(InputError, match="fit returns val_loss, which would be taken for val_acc"):
        quick.run(name="other", objective="val_accuracy")


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "objective"),
    [("ReturnsAnAccuracy", "max val_accuracy"), ("ReturnsAnError", "min default_objective")],
)
def test_the_better_trial_wins_whatever_number_is_returned(quick, name, objective):
    configure(quick, name, {})
    outcome = quick.run()
    assert f"{outcome.config.objective.mode} {outcome.config.objective.metric}" == objective
    assert [(r.params["rate"], r.epochs) for r in outcome.results] == [(0.02, 3), (1e-4, 3)]


@pytest.mark.long
def test_an_objective_known_only_at_the_end_is_that_of_the_final_weights(quick):
    configure(quick, "StopsThenScores", {}, {"objective": "val_recall"}, max_epochs=9, min_epochs=1)
    with pytest.raises(InputError, match=r"search\.scheduler: the objective is known only when"):
        quick.run(search__scheduler="asha")
    best, worst = paused_after_each_epoch(quick).results
    assert ["val_recall" in epoch for epoch in best.history] == [False, False, True]
    assert best.score == best.history[2]["val_recall"] > worst.score
    # EarlyStopping has gone back to the first epoch's weights, so those are exported.
    about = study.export("runs/s", "model.keras").about
    assert about["metrics"]["val_accuracy"] == pytest.approx(best.history[0]["val_accuracy"])
    assert study.report("runs/s").stat().st_size and "name: s-2" in study.suggest("runs/s")


@pytest.mark.parametrize(
    "name",
    [
        "OneEpoch",
        *(
            pytest.param(name, marks=pytest.mark.long)
            for name in (
                "OneKerasEpoch",
                "SilentRange",
                "ReportingRange",
                "CopyingRange",
                "PipelinePerCall",
            )
        ),
    ],
)
def test_a_fit_of_one_epoch_at_a_time_gets_each_epochs_augmentation(quick, name):
    configure(quick, name, {"rate": 0.02, "shift": 1})
    (straight,) = quick.run(name="straight").results
    seen = (quick.folder / "seen").read_text().split()[-3:]
    assert straight.epochs == len(set(seen)) == 3
    assert straight.history[2]["val_accuracy"] > straight.history[0]["val_accuracy"]
    assert paused_after_each_epoch(quick).results == [straight]


def test_the_batches_of_one_call_vary_by_epoch_and_keep_their_labels():
    x = np.random.default_rng(0).random((10, 4, 4, 1), np.float32)
    how = Augmentation(
        {"flip": True, "shift": 0, "cutout": 0}, Encoding((4, 4, 1), None), (4, 4, 1)
    )
    batches, epochs = EpochBatches((x, np.arange(10)), 4, 0, True, how, 1), []
    for epoch in (1, 2):
        batches.start(epoch)
        assert [len(batches[n][0]) for n in range(len(batches))] == [4, 4, 2]
        images, labels = batches.between(0, 10)
        epochs.append((images[np.argsort(labels)], labels.tolist()))
    np.testing.assert_array_equal(epochs[0][0], epochs[1][0][:, :, ::-1])
    assert epochs[0][1] != epochs[1][1]


def test_a_batch_never_shares_memory_with_the_arrays_since_tensorflow_may_write_in_it():
    arrays = (np.ones((10, 4), np.float32), np.eye(10, dtype=np.float32))
    for batches in (ArrayBatches(arrays, 4), EpochBatches(arrays, 4, 0, False, None, 1)):
        whole = batches.between(0, 100)
        assert not any(map(np.shares_memory, whole, arrays, strict=False))
        np.testing.assert_array_equal(whole[1], arrays[1])


def test_images_sorted_by_class_are_mixed_so_that_validation_split_sees_every_class():
    labels = np.repeat(np.arange(5), 40)
    assert set(labels[mixed_order(labels, np.arange(200), 0)][-40:]) == set(range(5))
    np.testing.assert_array_equal(
        mixed_order(np.arange(200) % 5, np.arange(200), 0), np.arange(200)
    )
    patients = np.arange(200) % 50
    ordered = patients[mixed_order(patients % 5, patients, 0)]
    assert not set(ordered[:160]) & set(ordered[160:])


@pytest.mark.long
def test_epochs_may_be_a_parameter_up_to_max_epochs(quick):
    configure(quick, "TunesEpochs", max_epochs=4, scheduler="none")
    with pytest.warns(UserWarning, match="fit asks for up to 6 epochs"):
        results = quick.run().results
    assert {r.params["epochs"]: r.epochs for r in results} == {1: 1, 2: 2, 6: 4}
    assert {r.status for r in results} == {"completed"}


@pytest.mark.long
def test_a_loop_that_reports_no_epochs_is_run_once(quick):
    configure(quick, "SilentEpochs")
    with pytest.warns(UserWarning, match="each trial counts as one epoch"):
        (result,) = quick.run().results
    assert (result.status, result.epochs) == ("completed", 1)


@pytest.mark.long
def test_repeats_may_end_at_different_epochs(quick, capsys):
    configure(quick, "StopsByLuck", max_epochs=5, repeats=3, scheduler="none")
    (straight,) = quick.run(name="straight").results
    assert paused_after_each_epoch(quick).results == [straight]
    second, third = quick.trials()[0].epochs[1:3]
    assert {one == other for one, other in zip(second.each, third.each, strict=True)} == {
        True,
        False,
    }
    assert (straight.epochs, "is rebuilt" in capsys.readouterr().out) == (4, False)


@pytest.mark.long
def test_patience_watches_the_objective_where_there_is_no_val_loss(quick):
    configure(quick, "OneEpoch", {"rate": [0.02, 1e-12], "patience": 2}, max_epochs=5, min_epochs=5)
    assert [result.epochs for result in quick.run().results] == [5, 3]


@pytest.mark.long
def test_a_trial_that_cannot_be_repeated_says_so_when_it_resumes(quick):
    configure(quick, "Unseeded", max_epochs=2, min_epochs=2)
    with warnings.catch_warnings(record=True, action="always") as caught:
        paused_after_each_epoch(quick)
    said = " ".join(str(warning.message) for warning in caught)
    assert "a trial that pauses will train again from its start, since fit has a loop" in said
    assert "trial 0 could not resume from a checkpoint, and trained again, its" in said


@pytest.mark.long
def test_it_may_be_refitted_or_trained_further(quick):
    configure(quick, "ReturnsALoss", max_epochs=2, min_epochs=2)
    (result,) = quick.run().results
    assert study.export("runs/s", "refit.keras", refit=True).about["epoch"] == 2
    further = study.export("runs/s", "more.keras", more_epochs=2).about
    assert further["epoch"] == 4
    assert further["metrics"]["val_loss"] < result.score


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "space", "message"),
    [
        ("PipelineWithState", {"flip": True}, "flip cannot vary them; remove it, and augment in"),
        ("OneEpoch", {"batch_size": 8}, "space.batch_size would do nothing"),
        ("MapsAnEndlessDataset", {}, "fit changes the validation images"),
        ("EvaluatesOtherImages", {}, "fit changes the validation images"),
        ("LoopsOverOtherImages", {}, "fit changes the validation images"),
        ("TrainsOtherModels", {}, "does not train the model that it is given.* data.folds"),
        ("TrainsOnEverything", {}, "trains on the study's validation images"),
        ("BringsItsOwnImages", {}, r"write it as fit\(self, hp, model, x, y"),
        ("LoadsTheCheckpointAsAModel", {}, "use model.load_weights"),
        ("AddsALayer", {}, "no trial could be exported.* do that in build"),
    ],
)
def test_a_fit_that_cannot_be_run_faithfully_is_refused(quick, name, space, message):
    configure(quick, name, space)
    with pytest.raises(InputError, match=message):
        quick.run()
    assert not quick.study.exists()


def test_a_score_that_the_model_does_not_bear_out_is_not_exported(quick):
    configure(quick, "Boasting", max_epochs=1, min_epochs=1)
    quick.run()
    with pytest.raises(study.StudyError, match=r"its export has val_accuracy 0\.\d+, against 1.0"):
        study.export("runs/s", "model.keras")
    assert not list(quick.folder.glob("model.*"))


@pytest.mark.long
def test_a_penalty_that_only_some_values_earn_counts(quick):
    configure(quick, "PenalisesSomeValues")
    best, penalised = quick.run().results
    assert (best.params["batch_size"], penalised.params["batch_size"]) == (64, 8)
    assert penalised.score == pytest.approx(10 + min(e["val_loss"] for e in penalised.history))


@pytest.mark.long
def test_a_score_over_several_epochs_is_that_of_the_whole_history(quick):
    configure(quick, "AveragesItsLastEpochs")
    (result,) = quick.run().results
    assert result.score == pytest.approx(np.mean([e["val_loss"] for e in result.history[1:]]))

"""Long trials, many trials, and storage that is slow."""

import json

import pytest

from cluster import study
from cluster.store import directory
from cluster.store.attempts import Attempt
from cluster.store.directory import Store
from cluster.store.heads import EPOCHS_PER_FILE
from scripts import slow_s3
from tests.support import KilledError, assert_toy_curves

LONG = {"space": {"x": 0.5}, "search": {"scheduler": "none", "max_epochs": 70}}


@pytest.fixture(scope="module")
def s3():
    with slow_s3.serving() as server:
        yield server


@pytest.mark.parametrize("kill", [16, 17, 18, 40])
def test_a_long_trials_file_stays_short_and_it_continues_whole(quick, kill):
    quick.configure(**LONG)
    quick.steps_before_kill = kill
    with pytest.raises(KilledError):
        quick.run()
    quick.steps_before_kill = None
    assert_toy_curves(results := quick.run().results)
    assert (results[0].epochs, quick.repeats()) == (70, 0)
    for path in quick.study.glob("trials/*/*.json"):
        assert len(json.loads(path.read_text())["epochs"]) <= EPOCHS_PER_FILE + 1


def test_filed_epochs_that_are_marked_anew_are_read_as_marked(quick):
    quick.configure(**LONG)
    quick.run()
    store = Store(str(quick.study))

    def unscored(trial):
        epochs = [epoch.model_copy(update={"scored": False}) for epoch in trial.epochs]
        return trial.but(epochs=epochs)

    Attempt.take_over(store, 1, 0).begin(unscored)
    assert [epoch.scored for epoch in store.trial(0, 1).epochs] == [False] * 70


@pytest.mark.parametrize("others", [4, 30])
def test_the_index_spares_reading_ended_trials_and_is_only_a_copy(quick, monkeypatch, others):
    monkeypatch.setattr(directory, "_TRIALS_PER_INDEX", 5)
    space = {"x": {"min": 0.0, "max": 1.0}}
    quick.configure(space=space, search={"trials": 30 + others, "max_epochs": 2})
    quick.run()
    for path in sorted(quick.study.glob("index/*"))[6:]:
        path.unlink()
    store, names = Store(str(quick.study)), []
    read = store.files.read
    store.files.read = lambda name: names.append(name) or read(name)
    indexed = store.trials(1)
    assert sum(name.startswith("trials/") for name in names) == others
    for path in quick.study.glob("index/*"):
        path.write_text("damaged")
    assert list(store.trials(1).items()) == list(indexed.items())
    assert store.trials(since=2) == {}


@pytest.mark.parametrize("scheduler", ["forecast", "hyperband"])
def test_on_s3_a_study_takes_few_requests_and_keeps_only_the_best_checkpoints(quick, s3, scheduler):
    search = {"scheduler": scheduler, "trials": 30, "keep_checkpoints": 3}
    quick.configure(storage=s3.uri(scheduler), search=search)
    before = s3.requests.total()
    results = quick.run().results
    assert s3.requests.total() - before < 11 * sum(result.epochs for result in results)
    assert_toy_curves(results)
    assert quick.repeats() == 0
    location = s3.uri(f"{scheduler}/s")
    assert study.results(location) == results
    kept = {int(name[:5]) for name in Store(location).files.names("checkpoints")}
    assert kept == {result.trial for result in results[:3]}

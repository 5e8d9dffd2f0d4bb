"""Repeats and folds: the mean is the score, under every scheduler."""

import statistics
from contextlib import suppress

import keras
import pytest

from cluster import study
from tests.support import DIGITS, KilledError
from tunefleet.cli import text

SEEDED = """
from toy import Toy

class Seeded(Toy):
    def __init__(self, params, context):
        super().__init__({"x": params["x"] + context.seed % 7}, context)
"""


@pytest.mark.parametrize("scheduler", ["none", "asha", "asha_promotion", "hyperband", "forecast"])
def test_repeats_are_averaged_and_survive_kills(quick, backend, scheduler):
    (quick.folder / "seeded.py").write_text(SEEDED)
    search = {"scheduler": scheduler, "trials": 9, "repeats": 3, "max_epochs": 4}
    quick.configure(trainable="seeded.py:Seeded", backend=backend, search=search)
    quick.steps_before_kill, outcome = 5, None
    while outcome is None:
        with suppress(KilledError):
            outcome = quick.run()
    assert quick.repeats() == 0
    winner = outcome.results[0]
    last = next(t for t in quick.trials() if t.number == winner.trial).epochs[-1]
    each = [metrics["val_accuracy"] for metrics in last.each]
    assert len(set(each)) == 3
    assert each[0] == pytest.approx(4 * winner.params["x"])  # the first has the study's own seed
    assert winner.score == pytest.approx(statistics.mean(each))
    assert winner.spread == pytest.approx(statistics.stdev(each))
    assert f"± {winner.spread:.2g}" in text.outcome(outcome)
    study.export("runs/s", "out")
    assert float((quick.folder / "out/total").read_text()) == each[0]


def test_folds_and_repeats_multiply_and_the_first_is_exported(quick):
    data = {"dataset": "digits", "limit": 300, "folds": 3}
    search = {"repeats": 2, "max_epochs": 2}
    quick.configure(trainable=None, model="mlp", data=data, space={"units": 8}, search=search)
    quick.steps_before_kill = 1
    with suppress(KilledError):
        quick.run()
    quick.steps_before_kill = None
    assert quick.run().results[0].history == quick.run(name="calm").results[0].history
    assert len({m["val_loss"] for m in quick.trials()[0].epochs[-1].each}) == 6
    study.export("runs/s", "model.keras")
    assert keras.models.load_model("model.keras").output_shape == (None, 10)
    for change in ({"search__repeats": 3}, {"data__folds": 2}):
        with pytest.raises(study.InputError, match="incomparable"):
            quick.run(**change)


def test_folds_leave_no_use_for_a_validation_share(quick):
    quick.configure(**DIGITS, model="mlp", space={})
    with pytest.raises(study.InputError, match=r"data\.validation: with data\.folds"):
        quick.run(data__folds=3)

"""`suggest` keeps what only stopped trials speak against, unless early ranks are shown to hold."""

import numpy as np
import pytest

from cluster.analysis.diagnoses import diagnose
from cluster.analysis.evidence import Evidence
from cluster.analysis.suggestion import suggest
from cluster.config import loading, yaml_text
from cluster.config.space.domains import Choice, Range
from cluster.store.directory import Store
from scripts.made_up_study import metrics, quality, write
from scripts.simulation.clock import replay
from scripts.simulation.families import Family
from scripts.simulation.ours import Ours

SCHEDULERS = ["asha", "asha_promotion", "hyperband", "forecast"]
DOUBT = "Early ranks are not shown to hold"


def steady(x, y, t):
    return 0.1 + 0.8 * (x - 0.4) ** 2 + 0.1 * (y - 0.5) ** 2 + 0.4 * np.exp(-6 * t)


def slow_is_best(x, y, t):
    floor = 0.1 + 0.3 * (x - 0.15) ** 2 + 0.1 * (y - 0.5) ** 2
    return floor + 0.7 * np.exp(-t * 5 * 6**x)


def settles_late(x, y, t):
    return 0.1 + 0.3 * (x - 0.85) ** 2 + 0.1 * (y - 0.5) ** 2 + 0.4 * x * (1 - t * t)


def matters_late(x, y, t):
    return 0.1 + 0.8 * (y - 0.5) ** 2 + 0.4 * np.exp(-6 * t) + 0.1 * (1 - x) * (t > 0.8) - 0.2 * t


def replayed(storage, formula, scheduler, seed, trials=60):
    """The study's parameters are 1 more than the formula's, so that a range can grow both ways."""
    family = Family(formula, epochs=9)
    search = {"scheduler": scheduler, "sampler": "random", "trials": trials}
    replay(tuner := Ours(family, seed, search), 4, 10**4, 0, seed)
    space = {name: {"min": 1.0, "max": 2.0} for name in family.numbers}
    keys = {"model": None, "trainable": "own.py:Own", "objective": "loss", "space": space}
    location = write(storage, lambda p, e: {"loss": 1}, 1, search={"scheduler": scheduler}, **keys)
    moved = [
        trial.but(params={name: 1 + value for name, value in trial.params.items()})
        for trial in tuner.trials.values()
    ]
    return Evidence.of(Store(location), moved)


def next_space(evidence):
    return loading.load(yaml_text.parse(suggest(evidence)), {}).space


@pytest.mark.parametrize("scheduler", SCHEDULERS)
@pytest.mark.parametrize(
    ("formula", "best"), [(slow_is_best, 1.15), (settles_late, 1.85), (matters_late, 1.95)]
)
def test_the_best_setting_is_kept_though_it_starts_slowly(tmp_path, formula, best, scheduler):
    for seed in range(3):
        space = next_space(replayed(tmp_path / str(seed), formula, scheduler, seed))
        assert space["x"].holds(best)
        assert space["y"].holds(1.5)


def test_a_comment_says_why_the_ranges_are_whole(tmp_path):
    assert DOUBT in suggest(replayed(tmp_path, settles_late, "asha", 0))


@pytest.mark.parametrize(
    ("formula", "scheduler", "best"),
    [(steady, "none", 1.4), (steady, "hyperband", 1.4), (settles_late, "none", 1.85)],
)
def test_ranges_narrow_where_ranks_hold_or_no_trial_is_stopped(tmp_path, formula, scheduler, best):
    for seed in range(3):
        evidence = replayed(tmp_path / str(seed), formula, scheduler, seed)
        x = next_space(evidence)["x"]
        assert x.holds(best)
        assert not x.holds(1.0)
        assert DOUBT not in suggest(evidence)


def test_order_among_fast_starters_alone_shows_nothing(tmp_path):
    evidence = replayed(tmp_path, steady, "none", 0)
    assert evidence.early_ranks.doubt is None
    fast, slow = evidence.trials[:25], evidence.trials[25:]
    slow = [trial.but(epochs=trial.epochs[:1], status="stopped") for trial in slow]
    selected = Evidence.of(evidence.store, fast + slow)
    assert selected.early_ranks.doubt.startswith("too few trials that were behind at epoch 1")
    assert next_space(selected)["x"] == Range(min=1.0, max=2.0)


def test_finished_trials_that_cover_the_range_narrow_it_by_themselves(tmp_path):
    evidence = replayed(tmp_path, settles_late, "none", 0, trials=100)
    trials = [
        trial.but(epochs=trial.epochs[:1], status="stopped") if trial.number % 3 == 0 else trial
        for trial in evidence.trials
    ]
    mixed = Evidence.of(evidence.store, trials)
    assert "were lost by the end" in mixed.early_ranks.doubt
    x = next_space(mixed)["x"]
    assert (x.holds(1.85), x.holds(1.2)) == (True, False)


def test_an_edge_is_not_seen_where_trials_only_start_faster(tmp_path):
    for seed in range(3):
        evidence = replayed(tmp_path / str(seed), settles_late, "hyperband", seed)
        headlines = [found.headline for found in diagnose(evidence).found]
        assert "The leaders are at the bottom of the range of x" not in headlines


def test_overfitting_cuts_no_value_that_only_stopped_trials_had(tmp_path):
    def curve(params, epoch):
        return metrics(quality(params) - 0.2, gap=0.03 * epoch)

    search = {"scheduler": "asha"}
    evidence = Evidence.of(Store(write(tmp_path, curve, 12, search=search)))
    assert "overfitting" in [found.kind for found in diagnose(evidence).found]
    space = next_space(evidence)
    for axis in evidence.axes:
        assert all(map(space[axis.name].holds, axis.bounds))


@pytest.mark.parametrize(
    ("old", "new", "spared"),
    [
        (["tanh", "relu"], ["leaky_relu", "relu"], Choice(values=["tanh", "relu", "leaky_relu"])),
        ({"min": 0.1, "max": 0.9}, [0.02, 0.2], Range(min=0.02, max=0.9)),
    ],
)
def test_a_remedy_adds_to_the_values_that_it_may_not_replace(tmp_path, old, new, spared):
    keys = {"model": None, "trainable": "own.py:Own", "space": {"own": old}}
    location = write(tmp_path, lambda p, e: metrics(0.5), 8, **keys)
    trials = Evidence.of(Store(location)).trials
    stopped = [trial.but(epochs=trial.epochs[:1], status="stopped") for trial in trials]
    early_ranks = Evidence.of(Store(location), stopped).early_ranks
    assert early_ranks.spare("own", Choice(values=new)) == spared

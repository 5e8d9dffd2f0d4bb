"""The simulator, and what it shows of the default search."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cluster.config.schema import Objective
from cluster.store.ranking import Ranking
from cluster.store.records import Epoch, Trial
from scripts.benchmark.record import table_of
from scripts.benchmark.search import saving
from scripts.simulation.clock import replay
from scripts.simulation.ours import Ours
from scripts.simulation.peers import PEERS
from scripts.simulation.tables import Table
from trainables.errors import InputError


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    random = np.random.default_rng(0)
    rate, size = 10 ** random.uniform(-6, 0, 3000), random.integers(1, 500, 3000)
    kind = random.choice(["a", "b", "c"], 3000)
    floor = abs(np.log10(rate) + 2) + abs(size - 100) / 200 + (kind != "b")
    curves = floor[:, None] + 1 / np.arange(1, 10)
    curves[rate > 0.5, 1:] = np.nan
    columns = {"rate": rate, "size": size, "kind": kind, "curve": curves.tolist()}
    pq.write_table(pa.table(columns), path := tmp_path_factory.mktemp("curves") / "t.parquet")
    return Table(path)


def test_a_point_gets_the_nearest_row_that_is_free(table):
    train, point = table.trainer(0), {"rate": 2 / 3, "size": 0.2, "kind": 1}
    first, second = train(point).losses, train(point).losses
    assert first[-1] != second[-1]
    assert max(first[-1], second[-1]) < 0.5


@pytest.mark.parametrize("peer", PEERS)
def test_each_peers_own_code_searches_a_table(table, peer):
    best = replay(PEERS[peer](table, 0), 4, 100, 0, 0).best
    assert np.nanmin(table.curves) <= best[-1] < best[0]


def test_the_forest_beats_random_search(table):
    def mean_loss(sampler):
        runs = (replay(Ours(table, s, {"sampler": sampler}), 4, 120, 0.1, s) for s in range(12))
        return np.mean([run.best[-1] for run in runs])

    assert mean_loss("forest") < 0.8 * mean_loss("random")


def test_many_workers_stay_busy_unless_pauses_or_the_end_idle_them(table):
    search = {"sampler": "random", "trials": 200}
    free, costly = (replay(Ours(table, 0, search), 32, 10**4, pause, 0) for pause in (0, 3))
    assert costly.busy_early < 0.97 < free.busy_early == pytest.approx(1)
    assert free.busy < free.busy_early


def test_a_saving_counts_only_the_epochs_that_a_peer_needed():
    quick, slow = np.array([[2, 1, 1, 1, 1, 1]]), np.array([[3, 3, 2, 2, 2, 1]])
    assert saving(quick, [quick, slow]) == 1
    assert saving(quick, [slow, slow + 1]) == 3
    assert saving(slow + 1, [slow]) == 0


def test_a_table_from_pandas_or_ray_is_searched_by_its_parameters_alone(tmp_path):
    curves = [[3, -np.inf], [2, None], [2, 1]]
    columns = {"config/lr": [0.1, 0.2, 0.3], "__index_level_0__": [2, 1, 0], "curve": curves}
    pq.write_table(pa.table(columns), tmp_path / "t.parquet")
    table = Table(tmp_path / "t.parquet")
    assert table.numbers == ["config_lr"]
    assert replay(PEERS["Ray ASHA + Optuna"](table, 0), 1, 12, 0, 0).best[-1] == 1


@pytest.mark.parametrize(
    "columns",
    [
        {"x": [1, 2]},
        {"x": [1, 2], "curve": [1.0, 2.0]},
        {"x": [1, 2], "curve": [[1.0], [2.0, 1.0]]},
        {"x": [1, 2], "curve": [[1.0], None]},
        {"x": [1], "curve": [["low"]]},
        {"x": [1], "curve": [[np.nan]]},
        {"curve": [[1.0]]},
    ],
)
def test_a_table_that_cannot_be_replayed_is_named(tmp_path, columns):
    pq.write_table(pa.table(columns), tmp_path / "odd.parquet")
    with pytest.raises(InputError, match=r"odd\.parquet"):
        Table(tmp_path / "odd.parquet")


def _trial(number, accuracies, rate, status="completed"):
    epochs = [
        Epoch(metrics={"val_accuracy": value}, seconds=rate, ended=0, worker="", attempt="1-1")
        for value in accuracies
    ]
    params = {"rate": rate, "fixed": 1}
    return Trial(number=number, cohort=number, params=params, status=status, epochs=epochs)


def test_a_studys_curves_and_seconds_become_a_table(tmp_path):
    trials = [_trial(0, [4, None], 9, "diverged"), _trial(1, [1, 2, 3], 1)]
    ranking = Ranking(Objective.model_validate("val_accuracy"))
    pq.write_table(table_of(trials, ranking), tmp_path / "t.parquet")
    table = Table(tmp_path / "t.parquet")
    np.testing.assert_equal(table.curves, [[-4, np.nan, np.nan], [-1, -2, -3]])
    np.testing.assert_allclose(table.seconds / table.seconds.min(), [[9, 9, 1], [1, 1, 1]])
    assert (table.numbers, table.choices) == (["rate"], {})
    with pytest.raises(InputError, match="trial 2 has 1 of 3 epochs"):
        table_of([*trials, _trial(2, [5], 5, "stopped")], ranking)

"""The simulator, and what it shows of the default search."""

import click
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cluster.study import Result
from scripts.benchmark.record import table_of
from scripts.simulation.clock import replay
from scripts.simulation.ours import Ours
from scripts.simulation.peers import PEERS
from scripts.simulation.tables import Rows, Table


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
    rows, point = Rows(table), {"rate": 2 / 3, "size": 0.2, "kind": 1}
    first, second = rows.curve_for(point), rows.curve_for(point)
    assert first[-1] != second[-1]
    assert max(first[-1], second[-1]) < 0.5


@pytest.mark.parametrize("peer", PEERS)
def test_each_peers_own_code_searches_a_table(table, peer):
    best = replay(PEERS[peer](table, 0), 4, 100, 0, 0).best
    assert np.nanmin(table.curves) <= best[-1] < best[0]


def test_the_forest_beats_random_search(table):
    def mean_loss(sampler):
        runs = (replay(Ours(table, s, {"sampler": sampler}), 4, 120, 0.1, s) for s in range(4))
        return np.mean([run.best[-1] for run in runs])

    assert mean_loss("forest") < 0.8 * mean_loss("random")


def test_many_workers_stay_busy_unless_pauses_or_the_end_idle_them(table):
    search = {"sampler": "random", "trials": 600}
    free, costly = (replay(Ours(table, 0, search), 64, 10**4, pause, 0) for pause in (0, 3))
    assert costly.busy_early < 0.97 < free.busy_early == pytest.approx(1)
    assert free.busy < free.busy_early


def _result(trial, status, losses, rate):
    history = [{"val_loss": loss} for loss in losses]
    params = {"rate": rate, "fixed": 1}
    return Result(trial, status, params, len(losses), None, None, None, history, None)


def test_a_studys_curves_become_a_table(tmp_path):
    results = [_result(1, "completed", [3, 2, 1], 0.1), _result(0, "diverged", [4, None], 0.9)]
    pq.write_table(table_of(results), tmp_path / "t.parquet")
    table = Table(tmp_path / "t.parquet")
    np.testing.assert_equal(table.curves, [[4, np.nan, np.nan], [3, 2, 1]])
    assert (table.numbers, table.choices) == (["rate"], {})
    with pytest.raises(click.ClickException, match="trial 2 is stopped after 1 of 3 epochs"):
        table_of([*results, _result(2, "stopped", [5], 0.5)])

"""What counts against time limits."""

from types import SimpleNamespace

import pytest

from cluster.store import clock
from cluster.store.records import Epoch, Trial, seconds_spent


def test_the_clock_skips_a_freeze_and_an_outage_but_not_long_native_code(monkeypatch):
    now = {"wall": 0, "processor": 0}
    times = SimpleNamespace(monotonic=lambda: now["wall"], process_time=lambda: now["processor"])
    monkeypatch.setattr(clock, "time", times)
    made = clock.Clock()

    def after(wall, processor):
        now.update(wall=now["wall"] + wall, processor=now["processor"] + processor)
        return made.read()

    assert [after(1, 0), after(600, 0), after(60, 60)] == [1, 1, 61]
    with made.held():
        assert after(1, 1) == 61
    assert after(1, 0) == 62


@pytest.mark.parametrize(
    ("ends", "spent"), [([10], 10), ([10, 12], 12), ([10, 25], 25), ([10, 3600, 3605], 25)]
)
def test_overlaps_count_once_and_a_long_lull_not_at_all(ends, spent):
    epochs = [Epoch(metrics={}, seconds=10, ended=end, worker="", attempt="1-1") for end in ends]
    trials = [Trial(number=n, cohort=n, params={}, epochs=[one]) for n, one in enumerate(epochs)]
    assert seconds_spent(trials) == spent

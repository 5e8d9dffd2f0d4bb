"""The dispatcher's decisions, as they reach the store."""

import pytest

from cluster.backends.coordinator import Coordinator
from cluster.store.attempts import Attempt
from cluster.store.directory import Store
from tests.support import KilledError


def test_a_trial_that_has_just_ended_by_itself_is_not_stopped(quick):
    search = {"scheduler": "asha_promotion", "trials": 2, "initial": [{"x": 0.1}, {"x": 0.9}]}
    quick.configure(search=search)
    quick.steps_before_kill = 2
    with pytest.raises(KilledError):
        quick.run()
    store = Store(str(quick.study))
    coordinator = Coordinator(store, store.require_run())
    assert coordinator.next_trial() == 1
    # Unknown to the coordinator, a worker that was given up for dead ends the waiting trial.
    Attempt.take_over(store, 1, 0).begin(lambda trial: trial.but(status="failed", reason="its own"))
    Attempt.take_over(store, 1, 1).begin(lambda trial: trial.but(status="completed"))
    assert not coordinator.report(1)
    assert coordinator.is_over()
    assert (store.trial(0, 1).status, store.trial(0, 1).reason) == ("failed", "its own")
    assert coordinator.trials[0] == store.trial(0, 1)

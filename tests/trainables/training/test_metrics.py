"""What a trainable may report."""

import sys

import numpy as np
import pytest

from cluster.worker.runner import _is_shutdown
from trainables.errors import InputError
from trainables.training import metrics

UNTIDY = """
import sys
import numpy as np
from toy import Toy

class Untidy(Toy):
    def train_epoch(self, epoch):
        if self.x == 0:
            sys.exit("the licence has expired")
        extra = {"phase": "warm", "auc": None, "recalls": np.array([0.25, 0.75]), "odd": [1, [2]]}
        return {"val_acc": np.float32(self.x), **extra}
"""


def test_extra_metrics_never_fail_a_trial_and_sys_exit_fails_it_with_its_reason(quick):
    (quick.folder / "untidy.py").write_text(UNTIDY)
    quick.configure(trainable="untidy.py:Untidy", space={"x": [0, 0.5]}, search={"max_epochs": 1})
    good, failed = quick.run().results
    assert good.history == [{"val_acc": 0.5, "recalls": 0.5, "val_accuracy": 0.5}]
    assert (failed.status, failed.reason) == (
        "failed",
        "the licence has expired (untidy.py, line 9)",
    )


def test_rays_own_exit_on_sigterm_is_not_charged_to_the_trial():
    handler = {"__name__": "ray._private.worker", "sys": sys}
    for namespace, expected in ((handler, True), (handler | {"__name__": "mine"}, False)):
        with pytest.raises(SystemExit) as raised:
            exec("sys.exit(1)", namespace)
        assert _is_shutdown(raised.value) is expected


@pytest.mark.parametrize(
    ("wanted", "names", "found"),
    [
        ("val_accuracy", ["acc", "val_acc"], "val_acc"),
        ("val_acc", ["val_accuracy", "val_balanced_accuracy"], "val_accuracy"),
        ("val_accuracy", ["val_sparse_categorical_accuracy"], "val_sparse_categorical_accuracy"),
        ("val_main_acc", ["val_main_accuracy", "val_side_accuracy"], "val_main_accuracy"),
        ("val_auc", ["val_auc_1"], "val_auc_1"),
        ("val_auc", ["val_auc_1", "val_auc_2"], None),
        ("accuracy", ["val_accuracy", "top_k_categorical_accuracy"], None),
    ],
)
def test_a_metric_is_found_under_keras_other_names_for_it(wanted, names, found):
    assert metrics.find(wanted, names) == found


def test_the_objective_itself_must_be_a_number():
    assert metrics.for_the_record({"loss": np.nan}, "loss") == {"loss": None}
    with pytest.raises(InputError, match=r"the metric score is '0\.5', not a number"):
        metrics.for_the_record({"score": "0.5"}, "score")

"""The Python API. Each function does what the command of the same name does."""

from cluster.analysis.diagnoses import Diagnoses
from cluster.analysis.leaderboard import Result
from cluster.analysis.rates import RateTest
from cluster.analysis.status import Status
from cluster.errors import StudyError
from cluster.study.deciding.confirming import Verdict, confirm
from cluster.study.deciding.exporting import Exported, export
from cluster.study.deciding.outputs import diagnoses, report, results, status, suggest, tensorboard
from cluster.study.deciding.predicting import Prediction, predict
from cluster.study.observer import Observer
from cluster.study.planning.plan import Plan, check
from cluster.study.rates import lr_find
from cluster.study.running.driver import chief, run
from cluster.study.running.joining import worker
from cluster.study.running.outcome import Outcome
from cluster.study.templates import init
from trainables.errors import InputError

__all__ = [
    "Diagnoses",
    "Exported",
    "InputError",
    "Observer",
    "Outcome",
    "Plan",
    "Prediction",
    "RateTest",
    "Result",
    "Status",
    "StudyError",
    "Verdict",
    "check",
    "chief",
    "confirm",
    "diagnoses",
    "export",
    "init",
    "lr_find",
    "predict",
    "report",
    "results",
    "run",
    "status",
    "suggest",
    "tensorboard",
    "worker",
]

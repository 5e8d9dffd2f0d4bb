"""The Python API. Each function does what the command of the same name does."""

from cluster.analysis.ranking import Result
from cluster.analysis.rates import RateTest
from cluster.analysis.status import Status
from cluster.errors import StudyError
from cluster.study.driver import chief, run
from cluster.study.joining import worker
from cluster.study.observer import Observer
from cluster.study.outcome import Outcome
from cluster.study.outputs import export, results, status
from cluster.study.plan import Plan, check
from cluster.study.rates import lr_find
from cluster.study.templates import init
from trainables.errors import InputError

__all__ = [
    "InputError",
    "Observer",
    "Outcome",
    "Plan",
    "RateTest",
    "Result",
    "Status",
    "StudyError",
    "check",
    "chief",
    "export",
    "init",
    "lr_find",
    "results",
    "run",
    "status",
    "worker",
]

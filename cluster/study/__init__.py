"""The Python API. Each function does what the command of the same name does."""

from cluster.analysis.ranking import Result
from cluster.errors import StudyError
from cluster.study.driver import Outcome, chief, run
from cluster.study.joining import worker
from cluster.study.observer import Observer
from cluster.study.outputs import export, results
from cluster.study.plan import Plan, check
from cluster.study.templates import init
from trainables.errors import InputError

__all__ = [
    "InputError",
    "Observer",
    "Outcome",
    "Plan",
    "Result",
    "StudyError",
    "check",
    "chief",
    "export",
    "init",
    "results",
    "run",
    "worker",
]

"""What an expert would read from a study. Each check claims only what its evidence shows."""

from cluster.analysis.diagnoses.checks import Diagnoses, diagnose
from cluster.analysis.diagnoses.diagnosis import Diagnosis

__all__ = ["Diagnoses", "Diagnosis", "diagnose"]

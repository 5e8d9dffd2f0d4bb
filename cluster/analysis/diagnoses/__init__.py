"""What an expert would read from a study. Each check claims only what its evidence shows."""

from cluster.analysis.diagnoses.chance import no_better_than_guessing
from cluster.analysis.diagnoses.checks import Diagnoses, diagnose
from cluster.analysis.diagnoses.diagnosis import Diagnosis

__all__ = ["Diagnoses", "Diagnosis", "diagnose", "no_better_than_guessing"]

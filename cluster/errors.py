"""Why a command ends badly. `trainables.errors.InputError` covers bad input."""

from trainables.errors import ExplainedError


class StudyError(ExplainedError):
    """The study cannot go on. It is no trial's fault, and the same command continues it later."""


class TrialsFailedError(StudyError):
    """The trials themselves fail, so running again will not help until the cause is mended."""

"""Takes results and findings out of a study, live or ended. None of this needs the data."""

import os
from datetime import UTC, datetime
from pathlib import Path

from cluster.analysis.diagnoses import Diagnoses, diagnose
from cluster.analysis.evidence import Evidence
from cluster.analysis.leaderboard import Result, leaderboard
from cluster.analysis.status import Status
from cluster.config.schema import Objective
from cluster.errors import StudyError
from cluster.store.directory import Store
from cluster.study.deciding import destinations
from cluster.study.deciding.destinations import Location
from trainables.errors import InputError


def results(study: Location, top: int | None = None) -> list[Result]:
    """The trials, best first."""
    return standings(study)[1][:top]


def status(study: Location) -> Status:
    return Status.of(Store(os.fspath(study)))


def standings(study: Location) -> tuple[Objective, list[Result]]:
    store = Store(os.fspath(study))
    run = store.require_run()
    return run.config.objective, leaderboard(store.trials(run.since).values(), run.ranking)


def scored_evidence(study: Location) -> Evidence:
    evidence = Evidence.of(Store(os.fspath(study)))
    if not evidence.scored:
        raise StudyError(f"{study} has no trial with a score yet")
    return evidence


def diagnoses(study: Location) -> Diagnoses:
    return diagnose(Evidence.of(Store(os.fspath(study))))


def suggest(study: Location) -> str:
    """The next study's config, as YAML."""
    from cluster.analysis import suggestion

    return suggestion.suggest(scored_evidence(study))


def report(study: Location, output: Location = "report.html", force: bool = False) -> Path:
    """Write the page. It replaces an earlier report, but no other file unless forced."""
    from cluster.analysis.report import page

    force = force or page.is_report(destinations.require_free(output, force=True))
    destinations.require_free(output, force)
    return destinations.write(
        output, page.render(Evidence.of(Store(os.fspath(study)))).encode(), force
    )


def tensorboard(study: Location, output: Location = "tensorboard") -> Path:
    """Write the curves and parameters as event files, or bring those there up to date."""
    from cluster.analysis import tensorboard as events

    evidence, folder = Evidence.of(Store(os.fspath(study))), destinations.local(output)
    # Two studies may share a name, but not the moment of their first run.
    began = datetime.fromtimestamp(evidence.store.run(evidence.run.since).started, UTC)
    name = f"{evidence.run.config.name}-{began:%Y%m%d-%H%M%S}"
    try:
        events.write(evidence.run, evidence.trials, folder / name)
    except OSError as error:
        raise InputError(f"cannot write in {folder}: {error.strerror}") from error
    return folder

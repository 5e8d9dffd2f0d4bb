"""Fills the report's template."""

import shlex
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from plotly.offline import get_plotlyjs

from cluster.analysis import wording
from cluster.analysis.diagnoses import diagnose
from cluster.analysis.evidence import Evidence
from cluster.analysis.importance import FEWEST_TRIALS, importances
from cluster.analysis.leaderboard import Result
from cluster.analysis.report import mistakes, plots
from cluster.analysis.report.timeline import timeline
from cluster.analysis.status import state_of
from cluster.config import writing

_MOST_ROWS = 5000
_MARK = b'<meta name="generator" content="tunefleet">'


def is_report(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return _MARK in file.read(300)


def render(evidence: Evidence) -> str:
    run, config = evidence.run, evidence.run.config
    environment = Environment(
        loader=PackageLoader("cluster.analysis.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"shown": wording.shown, "score": wording.score}
    resolved = writing.plain(config)
    if evidence.task.is_keras_model:
        resolved["precision"] = run.findings.precision
    resolved |= {"seed": config.seed, "backend": config.backend}
    resolved["search"] = config.search.model_dump(mode="json", exclude_none=True)
    return environment.get_template("page.html").render(
        run=run,
        config=config,
        state=state_of(evidence.store, run)[0],
        started=datetime.fromtimestamp(run.started, UTC).strftime("%Y-%m-%d %H:%M UTC"),
        counts=Counter(trial.status for trial in evidence.trials),
        epochs=sum(len(trial.epochs) for trial in evidence.trials),
        is_keras_model=evidence.task.is_keras_model,
        results=[Result.of(trial, run.ranking) for trial in evidence.trials[:_MOST_ROWS]],
        total=len(evidence.trials),
        axes=evidence.axes,
        diagnoses=diagnose(evidence),
        yaml=writing.dump(resolved),
        command=shlex.join(["tunefleet", "run", f"{config.name}.yaml", "--set", "storage=again"]),
        plotly=get_plotlyjs(),
        found=_findings(evidence) if evidence.scored else None,
    )


def _findings(evidence: Evidence) -> dict[str, Any]:
    winner = next(t for t in evidence.scored if t.number == evidence.winning_number)
    shares = importances(evidence)
    workers, busy = timeline(evidence.trials)
    matrix, wrong = mistakes.mistakes(evidence) or (None, [])
    return {
        "winner": Result.of(winner, evidence.run.ranking),
        "noise": evidence.noise,
        "confirmed": evidence.confirmed,
        "examined": evidence.examined,
        "is_sampled": len(evidence.trials) > plots.MOST_TRIALS,
        "curves": plots.curves(evidence),
        "progress": plots.progress(evidence),
        "slices": plots.slices(evidence),
        "importance": plots.importance(shares) if shares else None,
        "fewest_trials": FEWEST_TRIALS,
        "parallel": plots.parallel(evidence) if evidence.axes else None,
        "timeline": workers,
        "busy": busy,
        "matrix": matrix,
        "most_classes": mistakes.MOST_CLASSES,
        "mistakes": wrong,
    }

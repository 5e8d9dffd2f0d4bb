"""Plans and results as plain text."""

import json
import math
import shlex
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cluster.analysis.wording import score, shown
from trainables.credentials import without_login
from tunefleet.cli.data_text import data_rows

if TYPE_CHECKING:
    from cluster.analysis.diagnoses import Diagnosis
    from cluster.config.schema import Objective
    from cluster.study import Diagnoses, Exported, Outcome, Plan, RateTest, Result, Status, Verdict

_LEADERS = 10


def printable(text: str) -> str:
    """The text with its control characters escaped, so that it cannot drive the terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def command(*words: str) -> str:
    return printable(shlex.join(["tunefleet", *words]))


def value(item: Any) -> str:
    return printable(shown(item))


def scored(result: Result) -> str:
    spread = "" if result.spread is None else f" ± {result.spread:.2g}"
    return score(result.score) + spread


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02}:{rest:02}" if hours > 0 else f"{minutes}:{rest:02}"


def columns(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows)


def _differs(name: str, results: Sequence[Result]) -> bool:
    absent = object()
    first, *rest = (result.params.get(name, absent) for result in results)
    return any(other != first for other in rest)


def table(results: Sequence[Result], objective: Objective, ranks: Iterable[int]) -> str:
    names = list(dict.fromkeys(name for result in results for name in result.params))
    if len(results) > 1:  # a parameter that never differs would only widen the table
        names = [name for name in names if _differs(name, results)]
    rows = [["rank", "trial", "status", "epochs", *map(printable, [objective.metric, *names])]]
    for rank, result in zip(ranks, results, strict=False):
        place = "-" if result.score is None else str(rank)
        params = [value(result.params[name]) if name in result.params else "" for name in names]
        cells = [place, str(result.trial), result.status, str(result.epochs), scored(result)]
        rows.append(cells + params)
    return columns(rows)


def leaderboard(results: Sequence[Result], objective: Objective, top: int | None = None) -> str:
    lines = [table(results[:top], objective, range(1, len(results) + 1))]
    failures = Counter((r.status, r.reason) for r in results if r.status in ("failed", "diverged"))
    lines += [
        printable(f"{count} {status}: {why}") for (status, why), count in failures.most_common(5)
    ]
    return "\n".join(lines)


def as_json(results: Sequence[Result]) -> str:
    return "[" + ",\n ".join(json.dumps(vars(result)) for result in results) + "]"


def _short(location: str) -> str:
    path = Path(location)
    inside = path.is_relative_to(Path.cwd())
    short = str(path.relative_to(Path.cwd())) if inside else location
    return f"./{short}" if short.startswith(("-", "~")) else short


def outcome(ended: Outcome) -> str:
    objective, winner = ended.config.objective, ended.results[0]
    title = "best trial" if ended.guessing else "winner"
    lines = [
        *_no_winner(ended.guessing),
        leaderboard(ended.results, objective, _LEADERS),
        "",
        f"{_first_place(ended.guessing)}: trial {winner.trial} of {len(ended.results)}, with "
        f"{printable(objective.metric)} {scored(winner)} after epoch {winner.best_epoch}",
    ]
    if ended.test_accuracy is not None:
        lines.append(f"Test accuracy: {ended.test_accuracy:.4f}")
    elif ended.awaits_test:
        lines.append(f"The {title} has no test score yet; the same command tries again")
    elif ended.has_model:
        lines.append(f"The data has no test split, so the {title} has no test score")
    if ended.confirmed is not None:
        lines.append(f"Confirmed on fresh seeds: trial {ended.confirmed}, which the export takes")
    study = _short(ended.study)
    output = "model.keras" if ended.has_model else "checkpoint"
    lines += ["", *_diagnoses(ended.diagnoses), f"See more with: {command('report', study)}"]
    if ended.guessing:
        return "\n".join([*lines, f"Get the next config with: {command('suggest', study)}"])
    return "\n".join([*lines, f"Export it with: {command('export', study, '-o', output)}"])


def _no_winner(guessing: Diagnosis | None) -> list[str]:
    if guessing is None:
        return []
    return [textwrap.fill(printable(str(guessing)), 100, break_on_hyphens=False), ""]


def _first_place(guessing: Diagnosis | None) -> str:
    return "First, but no better than guessing" if guessing else "Winner"


def _diagnoses(diagnoses: Diagnoses) -> list[str]:
    notes = [str(found) for found in diagnoses.found if found != diagnoses.guessing]
    if diagnoses.unjudged:
        notes.append(f"Too little evidence to judge {'; '.join(diagnoses.unjudged)}.")
    style: dict[str, Any] = {"initial_indent": "- ", "subsequent_indent": "  "}
    wrapped = [textwrap.fill(printable(n), 100, break_on_hyphens=False, **style) for n in notes]
    return [*wrapped, ""] if wrapped else []


def verdict(found: Verdict) -> str:
    rows = [
        ["rank", "trial", f"mean {printable(found.objective.metric)}", "95% interval", "each seed"]
    ]
    for rank, row in enumerate(found.standings, 1):
        margin = "-" if row.margin is None else f"± {row.margin:.2g}"
        each = " ".join(map(score, row.scores))
        rows.append([str(rank), str(row.trial), score(row.mean), margin, each])
    clarity = {
        True: ", by more than the seeds vary",
        False: ", but the seeds do not tell it from the runner-up; more --seeds may",
        None: "",
    }
    first = found.standings[0].trial
    lines = [
        *_no_winner(found.guessing),
        columns(rows),
        "",
        f"{_first_place(found.guessing)}: trial {first}{clarity[found.is_clear]}",
    ]
    if unstable := [str(row.trial) for row in found.standings if None in row.scores]:
        lines.append(f"Ranked lower for diverging on some seeds: trial {', '.join(unstable)}")
    if found.test_accuracy is not None:
        lines.append(f"Test accuracy of its best seed: {found.test_accuracy:.4f}")
    whose = "that trial's" if found.guessing else "the winner's"
    return "\n".join([*lines, f"`tunefleet export` now takes the model of {whose} best seed"])


def exported(made: Exported, output: str) -> str:
    about, metric = made.about, made.about["objective"]["metric"]
    how = {"search": "", "refit": ", refitted,", "continued": ", trained further,"}
    figures = {metric: about["metrics"].get(metric), "test accuracy": about["test_accuracy"]}
    scores = "".join(f", {name} {score(n)}" for name, n in figures.items() if n is not None)
    wrote = (
        f"Wrote {output} and {_short(str(made.description))}: trial {about['trial']}"
        f"{how[about['training']]} after epoch {about['epoch']}{scores}"
    )
    needs = ["Loading it needs keras-hub"] * ("keras-hub" in about["libraries"])
    return "\n".join(map(printable, [*made.summary.splitlines(), wrote, *needs]))


def status(now: Status) -> str:
    counts = Counter(result.status for result in now.results)
    seen = f"its driver on {now.host} was last seen {duration(now.seconds_since_seen)} ago"
    advice = "" if now.state in ("running", "finished") else "; run it again to continue"
    tally = [f"{len(now.results)} of {now.trials} begun", *(f"{n} {s}" for s, n in counts.items())]
    rows = [
        ("state", f"{now.state}; {seen}{advice}"),
        ("trials", ", ".join(tally)),
        ("epochs", str(sum(result.epochs for result in now.results))),
    ]
    if now.results and now.results[0].score is not None:
        best = now.results[0]
        params = "".join(f", {name} {value(item)}" for name, item in best.params.items())
        rows.append(
            ("leader", f"trial {best.trial}, {now.objective.metric} {score(best.score)}{params}")
        )
    if now.guessing:
        so_far = " so far" if now.state == "running" else ""
        rows.append(("warning", f"{now.guessing.headline}{so_far}. {now.guessing.evidence}"))
        rows.append(("next", now.guessing.next_step))
    if now.seconds_left is not None:
        rows.append(("time left", f"about {duration(now.seconds_left)}"))
    for worker, result in sorted(now.workers.items()):
        doing = f"{worker}: trial {result.trial}, epoch {result.epochs + 1}"
        if seconds := now.overlong.get(result.trial):
            doing += f", for {duration(seconds)} so far; it may have hung"
        rows.append(("worker", doing))
    return columns([list(map(printable, row)) for row in rows])


def _pixels(checked: Plan) -> str:
    config, findings = checked.config, checked.findings
    if "normalization" in config.space and "normalization" not in findings.declared:
        return f"as space.normalization says: {config.space['normalization']}"
    if findings.backbones:
        return "as each backbone was trained on them"
    if findings.normalizations == ["none"]:
        return "0-255, since the model scales them itself (normalization: none)"
    if "none" in findings.normalizations:
        return "0-255 for the models that scale them themselves, and 0-1 for the others"
    return "0-1 (normalization: unit)"


def plan(checked: Plan) -> str:
    config, search, data = checked.config, checked.config.search, checked.data
    note = " (exists; run continues it)" if checked.continues else ""
    rows = [("study", _short(config.location) + note)]
    if config.data:
        rows += data_rows(_short(config.data.path or config.data.dataset or ""), config, data)
    if checked.task.is_keras_model:
        rows.append(("model", f"{_short(checked.task.name)}, in {checked.findings.precision}"))
        rows.append(("pixels", _pixels(checked)))
        rows += _frozen_rows(checked)
    else:
        rows.append(("trainable", _short(checked.task.name)))
    rungs = f"after epoch {', '.join(map(str, checked.rungs))}" if checked.rungs else "none"
    shares = checked.shares
    each = f"{shares.cpus} CPU and {shares.gpus:g} GPU"
    method = f"sampler {search.sampler}, scheduler {search.scheduler}"
    rows += [
        ("objective", f"{config.objective.mode} {config.objective.metric}"),
        ("search", f"{checked.trials} trials, {method}"),
        ("rungs", f"{rungs}; survivors train to {search.max_epochs}"),
        ("epochs", f"about {checked.epochs} planned, at most {checked.trials * search.max_epochs}"),
    ]
    if config.trainings > 1:
        rows.append(("trainings", f"{config.trainings} for each trial"))
    rows.append(("workers", f"{shares.workers} on {config.backend}, each with {each}"))
    if shares.gpus > 1 and checked.task.is_keras_model and config.fast_path:
        rows.append(("mirroring", "a step for each call, and images are sent batch by batch"))
    if search.time_limit:
        rows.append(("time limit", f"{search.time_limit:g} s"))
    rows.append(
        ("space", "" if checked.space.domains else "empty: every parameter has its default")
    )
    rows += [(f"  {name}", _domain_text(checked, name)) for name in checked.space.domains]
    return columns([[printable(without_login(cell)) for cell in row] for row in rows])


def _frozen_rows(checked: Plan) -> list[tuple[str, str]]:
    from trainables.training.augment import endless

    config, findings = checked.config, checked.findings
    rows = [
        (
            "backbone",
            f"{name}: {one.stages} stages, {one.weights:,} weights, {one.features} features",
        )
        for name, one in findings.backbones.items()
    ]
    shared = findings.frozen_layers
    if findings.backbones:
        shared = "run once for each image, where unfreeze leaves any and the cache has room"
    if not (shared and config.fast_path):
        return rows
    ours = config.space.keys() - findings.declared.keys()
    may_be_on = {name: any(config.space[name].representative_values()) for name in ours}
    if shared.startswith("run once") and (varying := endless(defaultdict(bool, may_be_on))):
        shared += f", but in every epoch where {varying} is on"
    return [*rows, ("frozen layers", shared)]


def _domain_text(checked: Plan, name: str) -> str:
    """A parameter's values, and when it is active."""
    domain = checked.space.domains[name]
    conditions = [
        f"{key} is {' or '.join(map(value, values))}" for key, values in domain.when.items()
    ]
    built_in = checked.space.conditions.get(name)
    if built_in and checked.space.depends_on_others(name):
        conditions.append(built_in.text)
    return f"{domain} (when {' and '.join(conditions)})" if conditions else str(domain)


def rate_test(found: RateTest) -> str:
    points = list(zip(found.rates, found.losses, strict=True))
    stride = max(1, len(points) // 30)
    sampled = points[(len(points) - 1) % stride :: stride]  # so that the last point is included
    nearest = min((rate for rate, _ in sampled), key=lambda r: abs(math.log(r / found.suggested)))
    low = min(found.losses)
    span = 1.2 * (found.losses[0] - low)
    rows = [("rate", "loss", "")]
    for rate, loss in sampled:
        bar = "#" * (1 + round(49 * min(1, (loss - low) / span)))
        if rate == nearest:
            bar += "  <- suggested"
        rows.append((f"{rate:.1e}", f"{loss:.4g}", bar))
    least, most = found.range
    tested = ", ".join(f"{printable(name)} {value(item)}" for name, item in found.params.items())
    return (
        f"{columns(rows)}\n\nTested with {tested or 'the defaults'}\n"
        f"Suggested rate: {found.suggested:g}\nPaste into space:\n"
        f"  {printable(found.name)}: {{min: {least:g}, max: {most:g}, log: true}}"
    )

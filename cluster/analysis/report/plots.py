"""The plots of the search, as Plotly figures in plain data."""

import html
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from cluster.analysis.evidence import Axis, Evidence
from cluster.analysis.wording import shown
from cluster.search.schedulers.scheduler import rung_epochs
from cluster.store.records import Trial

Figure = dict[str, Any]
MOST_TRIALS = 1000
_LEADERS = ("#0b5fff", "#e8590c", "#2b8a3e", "#9c36b5", "#a07c00")
_GREY, _RED = "#868e96", "#d6242f"
_BELOW = {"orientation": "h", "yref": "container", "y": 0, "yanchor": "bottom"}
_SHADES = ("#dbe4ee", "#b4c9e2", "#7fa6d6", "#3f7cc4", "#0b3d91")


def text(value: Any, limit: int = 40) -> str:
    """A value as a short label. It is escaped, since Plotly would interpret tags and %{...}."""
    words = shown(value)
    cut = words if len(words) <= limit else f"{words[: limit - 1]}…"
    return html.escape(cut, quote=False).replace("%", "&#37;")


def figure(traces: Sequence[Any], x: Figure, y: Figure, **layout: Any) -> Figure:
    def axis(keys: Figure) -> Figure:
        plain = {"automargin": True, "zeroline": False, "exponentformat": "e"}
        return plain | keys | {"title": {"text": keys.get("title", ""), "standoff": 8}}

    return {"data": list(traces), "layout": {"xaxis": axis(x), "yaxis": axis(y), **layout}}


def drawn(trials: list[Trial]) -> list[Trial]:
    """The leaders, and an even sample of the rest."""
    rest = trials[100:]
    return trials[:100] + rest[:: max(1, math.ceil(len(rest) / (MOST_TRIALS - 100)))]


def _merged_lines(lines: Iterable[tuple[Sequence[Any], Sequence[Any]]], **style: Any) -> Figure:
    """Many lines as one trace, which draws far faster."""
    xs: list[Any] = []
    ys: list[Any] = []
    for x, y in lines:
        xs += [*x, None]
        ys += [*(value and float(f"{value:.5g}") for value in y), None]
    return {"x": xs, "y": ys, "mode": "lines", "hoverinfo": "skip", **style}


def _value_axis(metric: str, values: Iterable[float | None]) -> Figure:
    """A metric's axis: logarithmic if one trial that blew up would flatten all the others."""
    known = [value for value in values if value is not None]
    spans_decades = bool(known) and 0 < 30 * min(known) < max(known) and "acc" not in metric
    return {"title": text(metric), "type": "log" if spans_decades else "linear"}


def curves(evidence: Evidence) -> list[Figure]:
    """Learning curves of the objective and the loss: validation solid, and training dotted."""
    trials = [trial for trial in drawn(evidence.trials) if trial.epochs]
    known = {name for trial in trials for name in trial.epochs[0].metrics}
    wanted = dict.fromkeys([evidence.run.config.objective.metric, "val_loss", "loss"])
    if "val_loss" in known:  # its plot shows the training loss too
        del wanted["loss"]
    metrics = [metric for metric in wanted if metric in known]
    return [_curves(evidence, trials, metric, known) for metric in metrics]


def _curves(evidence: Evidence, trials: list[Trial], metric: str, known: set[str]) -> Figure:
    def line(trial: Trial, name: str) -> tuple[list[int], list[float | None]]:
        values = [epoch.metrics.get(name) for epoch in trial.epochs]
        return list(range(1, len(values) + 1)), values

    rest = [line(trial, metric) for trial in trials[len(_LEADERS) :]]
    traces = []
    if rest:
        is_few = len(rest) < 200
        others = _merged_lines(
            rest,
            mode="lines+markers" if is_few else "lines",
            name="others",
            line={"color": _GREY, "width": 1},
            marker={"size": 5},
            opacity=0.6 if is_few else 0.25,
        )
        traces.append(others)
    names = [metric]
    training_metric = metric.removeprefix("val_")
    if training_metric != metric and training_metric in known:
        names.append(training_metric)
    leaders = list(enumerate(zip(trials, _LEADERS, strict=False)))
    for rank, (trial, colour) in reversed(leaders):  # the best is drawn last, and so on top
        for name in names:
            x, y = line(trial, name)
            is_main = name == metric
            traces.append(
                {
                    "x": x,
                    "y": y,
                    "name": f"trial {trial.number}" + ("" if is_main else ", training"),
                    "mode": "lines+markers" if is_main and len(x) < 30 else "lines",
                    "line": {"color": colour, "dash": "solid" if is_main else "dot", "width": 2},
                    "legendgroup": trial.number,
                    "legendrank": rank,
                    "showlegend": is_main,
                }
            )
    search = evidence.run.config.search
    rungs = [
        {"type": "line", "x0": at, "x1": at, "yref": "paper", "y0": 0, "y1": 1, "layer": "below"}
        | {"line": {"color": "#868e96", "dash": "dash", "width": 1}}
        for at in rung_epochs(search)
    ]
    longest = max(len(trial.epochs) for trial in trials)
    x_axis = {"title": "epoch", "showgrid": False} | ({"dtick": 1} if longest <= 12 else {})
    values = (value for trace in traces for value in trace["y"])
    return figure(traces, x_axis, _value_axis(metric, values), shapes=rungs)


def progress(evidence: Evidence) -> Figure:
    """The best score so far, against the workers' summed training time."""
    objective = evidence.run.config.objective
    spent, best = 0.0, -math.inf
    epochs = [(epoch, trial) for trial in evidence.trials for epoch in trial.epochs]
    points = []
    for epoch, trial in sorted(epochs, key=lambda pair: pair[0].ended):
        spent += epoch.seconds
        value = epoch.metrics.get(objective.metric)
        if trial.has_score and value is not None and objective.gain(value) > best:
            best = objective.gain(value)
            points.append((round(spent, 3), value, f"trial {trial.number}"))
    _, last_value, last_label = points[-1]
    points.append((round(spent, 3), last_value, last_label))  # the line runs on to the study's end
    x, y, labels = zip(*points, strict=True)
    line = {"shape": "hv", "color": _LEADERS[0]}
    trace = {"x": x, "y": y, "text": labels, "mode": "lines+markers", "name": "", "line": line}
    x_axis = {"title": "seconds of training, summed over workers", "rangemode": "tozero"}
    return figure([trace], x_axis, _value_axis(objective.metric, y), showlegend=False)


def _scale(axis: Axis) -> Figure:
    """Categories are placed by their position, so that Plotly guesses at none of their names."""
    scale: Figure = {"title": text(axis.name), "type": "log" if axis.is_log else "linear"}
    size = axis.domain.size
    if not axis.is_numeric or (size and size <= 8):
        values = [axis.domain.at(n) for n in range(size or 0)]
        scale |= {
            "tickvals": [_coordinate(axis, v) for v in values],
            "ticktext": [text(v, 16) for v in values],
        }
    elif axis.is_log:
        low, high = axis.bounds
        ticks = [low * (high / low) ** (n / 4) for n in range(5)]
        if high >= 100 * low:
            scale |= {"dtick": 1, "tickformat": "~g"}
        else:
            scale["tickvals"] = [float(f"{tick:.2g}") for tick in ticks]
    if not axis.is_numeric:
        scale["range"] = [-0.5, (size or 0) - 0.5]
    return scale


def _coordinate(axis: Axis, value: Any) -> Any:
    return value if axis.is_numeric else axis.domain.index(value)


def slices(evidence: Evidence) -> list[Figure]:
    """The score against each parameter. A trial with no score is drawn at the worst one."""
    ranking, trials = evidence.run.ranking, drawn(evidence.trials)
    scores = {trial.number: ranking.score(trial) for trial in trials if trial.has_score}
    worst = scores[next(t.number for t in reversed(trials) if t.has_score)]
    marks: dict[str, Figure] = {
        "stopped": {"symbol": "circle-open", "color": "#6c757d"},
        "unfinished": {"symbol": "diamond-open", "color": _LEADERS[1]},
        "completed": {"symbol": "circle", "color": _LEADERS[0]},
        "diverged": {"symbol": "x", "color": _RED},
        "winner": {"symbol": "star", "color": "#f59f00", "size": 14, "line": {"width": 1}},
    }
    groups: dict[str, list[Trial]] = defaultdict(list)
    for trial in trials:
        groups[trial.status if trial.ended else "unfinished"].append(trial)
    groups["winner"] = [t for t in trials if t.number == evidence.winning_number]
    figures = []
    for axis in evidence.axes:
        traces = [
            {
                "x": [_coordinate(axis, trial.params[axis.name]) for trial in members],
                "y": [scores.get(trial.number, worst) for trial in members],
                "text": [f"trial {trial.number}, {len(trial.epochs)} epochs" for trial in members],
                "name": kind,
                "mode": "markers",
                "marker": {"size": 8 if len(trials) < 200 else 5} | mark,
            }
            for kind, mark in marks.items()
            if (members := [trial for trial in groups[kind] if axis.covers(trial)])
        ]
        y_axis = _value_axis(ranking.objective.metric, scores.values())
        figures.append(figure(traces, _scale(axis), y_axis, height=310, legend=_BELOW))
    return figures


def importance(by_epoch: dict[int, dict[str, float]]) -> Figure:
    names = list(dict.fromkeys(name for shares in by_epoch.values() for name in shares))
    traces = [
        {
            "type": "bar",
            "orientation": "h",
            "x": [shares.get(name) for name in names],
            "y": list(range(len(names))),
            "name": f"at epoch {epoch}",
            "marker": {"color": colour},
            "hovertemplate": "%{x:.1%}",
        }
        for (epoch, shares), colour in zip(by_epoch.items(), _LEADERS, strict=False)
    ]
    rows = {"tickvals": list(range(len(names))), "ticktext": [text(name, 24) for name in names]}
    x_axis = {"title": "share of importance", "tickformat": ".0%"}
    y_axis = rows | {"autorange": "reversed", "showgrid": False}
    return figure(traces, x_axis, y_axis, showlegend=True, height=max(240, 110 + 34 * len(names)))


def parallel(evidence: Evidence) -> Figure:
    """Parallel coordinates, drawn as plain lines since Plotly's own need WebGL."""
    axes, trials, ranking = evidence.axes, drawn(evidence.scored), evidence.run.ranking
    columns = list(range(len(axes) + 1))

    def line(rank: int) -> tuple[list[int], list[float | None]]:
        trial = trials[rank]
        places = [a.place(trial.params[a.name]) if a.covers(trial) else None for a in axes]
        return columns, [*places, 1 - rank / max(1, len(trials) - 1)]

    traces = []
    for band, shade in enumerate(_SHADES):
        ranks = [r for r in range(len(trials)) if 4 - 5 * r // len(trials) == band]
        name = {0: "worst fifth", 4: "best fifth"}.get(band, "")
        style = {"line": {"color": shade, "width": 1.5 if len(trials) < 200 else 0.5}}
        traces.append(_merged_lines(map(line, ranks), name=name, showlegend=bool(name), **style))
    traces.append(_merged_lines([line(0)], name="leader", line={"color": "#f59f00", "width": 3}))
    ends = [(ranking.score(trials[-1]), 0.0), (ranking.score(trials[0]), 1.0)]
    marks = [(len(axes), value, place) for value, place in ends]
    for column, axis in enumerate(axes):
        values = axis.bounds if axis.is_numeric else axis.domain.representative_values()[:12]
        marks += [(column, value, axis.place(value)) for value in values]
    labels = [
        {"x": x, "y": y, "text": text(value, 14), "showarrow": False, "bgcolor": "#ffffffd0"}
        for x, value, y in marks
    ]
    names = [
        *(text(axis.name, 24) for axis in axes),
        f"{text(ranking.objective.metric, 24)}, by rank",
    ]
    x_axis = {"tickvals": columns, "ticktext": names, "gridcolor": "#495057"}
    x_axis["range"] = [-0.3, len(axes) + 0.3]
    return figure(traces, x_axis, {"visible": False, "range": [-0.06, 1.06]}, annotations=labels)

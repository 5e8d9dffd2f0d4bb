"""What each worker trained, and how much of its time that took."""

from collections import defaultdict
from typing import NamedTuple

from cluster.analysis.report.plots import Figure, figure, text
from cluster.store.records import Trial, run_of

_COLOURS = ("#0b5fff", "#74a7ff", "#e8590c", "#ffb27d", "#2b8a3e", "#8ad29b")


class _Span(NamedTuple):
    """The time in which a worker trained one trial, in seconds."""

    start: float
    end: float
    trial: int


def timeline(trials: list[Trial]) -> tuple[Figure, float]:
    """The plot, with runs laid end to end, and the share of workers' time that went to training."""
    runs: dict[int, dict[str, list[_Span]]] = defaultdict(lambda: defaultdict(list))
    for trial in trials:
        for epoch in trial.epochs:
            span = _Span(epoch.ended - epoch.seconds, epoch.ended, trial.number)
            runs[run_of(epoch.attempt)][epoch.worker].append(span)
    bars: list[tuple[int, _Span]] = []  # each with its row
    labels: list[str] = []
    offset = busy = offered = 0.0
    for _, workers in sorted(runs.items()):
        run_start = min(span.start for spans in workers.values() for span in spans)
        run_end = max(span.end for spans in workers.values() for span in spans)
        length = (run_end - run_start) or 1e-9
        for worker, spans in sorted(workers.items()):
            row = len(labels)
            trained = sum(span.end - span.start for span in spans)
            labels.append(f"{text(worker, 24)}<br>{min(1, trained / length):.0%} busy")
            busy += trained
            offered += length
            shifted = [
                _Span(span.start - run_start + offset, span.end - run_start + offset, span.trial)
                for span in sorted(spans)
            ]
            bars += [(row, span) for span in _merged(shifted, shortest_gap=length / 500)]
        offset += length
    trace = {
        "type": "bar",
        "orientation": "h",
        "y": [row for row, _ in bars],
        "base": [round(span.start, 3) for _, span in bars],
        "x": [round(span.end - span.start, 3) for _, span in bars],
        "hovertext": [f"trial {span.trial}" for _, span in bars],
        "hoverinfo": "text",
        "width": 0.7,
        "marker": {"color": [_COLOURS[span.trial % len(_COLOURS)] for _, span in bars]},
    }
    rows = {"tickvals": list(range(len(labels))), "ticktext": labels, "showgrid": False}
    x_axis, y_axis = {"title": "seconds from the first epoch"}, rows | {"autorange": "reversed"}
    height = min(4000, 90 + 40 * len(labels))
    return figure([trace], x_axis, y_axis, height=height, barmode="overlay"), min(1, busy / offered)


def _merged(spans: list[_Span], shortest_gap: float) -> list[_Span]:
    """Close a trial's gaps that are too short to see, which keeps a long study's page small."""
    merged: list[_Span] = []
    for span in spans:
        if merged and merged[-1].trial == span.trial and span.start - merged[-1].end < shortest_gap:
            merged[-1] = merged[-1]._replace(end=span.end)
        else:
            merged.append(span)
    return merged

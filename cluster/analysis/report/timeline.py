"""What each worker trained, and how much of its time that took."""

from collections import defaultdict

from cluster.analysis.report.plots import Figure, figure, text
from cluster.store.records import Trial, run_of

_COLOURS = ("#0b5fff", "#74a7ff", "#e8590c", "#ffb27d", "#2b8a3e", "#8ad29b")


def timeline(trials: list[Trial]) -> tuple[Figure, float]:
    """Also the share of all workers' time that went to training. Runs are laid end to end."""
    stints: dict[int, dict[str, list[tuple[float, float, int]]]] = defaultdict(
        lambda: defaultdict(list)
    )
    for trial in trials:
        for epoch in trial.epochs:
            span = (epoch.ended - epoch.seconds, epoch.ended, trial.number)
            stints[run_of(epoch.attempt)][epoch.worker].append(span)
    bars: list[list[float]] = []  # row, start, end, trial
    labels: list[str] = []
    offset = busy = offered = 0.0
    for _, workers in sorted(stints.items()):
        start = min(span[0] for spans in workers.values() for span in spans)
        length = max(span[1] for spans in workers.values() for span in spans) - start or 1e-9
        for worker, spans in sorted(workers.items()):
            row, trained = len(labels), sum(end - begin for begin, end, _ in spans)
            labels.append(f"{text(worker, 24)}<br>{min(1, trained / length):.0%} busy")
            busy, offered = busy + trained, offered + length
            for begin, end, number in sorted(spans):
                begin, end = begin - start + offset, end - start + offset
                # Gaps too short to see are closed, which keeps a long study's page small.
                if bars and bars[-1][::3] == [row, number] and begin - bars[-1][2] < length / 500:
                    bars[-1][2] = end
                else:
                    bars.append([row, begin, end, number])
        offset += length
    trace = {
        "type": "bar",
        "orientation": "h",
        "y": [row for row, *_ in bars],
        "base": [round(begin, 3) for _, begin, _, _ in bars],
        "x": [round(end - begin, 3) for _, begin, end, _ in bars],
        "hovertext": [f"trial {number}" for *_, number in bars],
        "hoverinfo": "text",
        "width": 0.7,
        "marker": {"color": [_COLOURS[int(number) % len(_COLOURS)] for *_, number in bars]},
    }
    rows = {"tickvals": list(range(len(labels))), "ticktext": labels, "showgrid": False}
    x_axis, y_axis = {"title": "seconds from the first epoch"}, rows | {"autorange": "reversed"}
    height = min(4000, 90 + 40 * len(labels))
    return figure([trace], x_axis, y_axis, height=height, barmode="overlay"), min(1, busy / offered)

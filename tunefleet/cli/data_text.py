"""The rows of `check` that describe the data."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cluster.config.schema import Config
    from cluster.store.records import DataSummary

_MOST_CLASSES = 20
_KEPT_TOGETHER = "kept together in the splits that tunefleet makes"


def data_rows(name: str, config: Config, data: DataSummary | None) -> list[tuple[str, str]]:
    if data is None:
        return [("data", f"{name}: not downloaded yet")]
    sizes = (
        f"{name}: {data.train} training, {data.validation} validation and {data.test} test images, "
        f"{'x'.join(map(str, data.shape.image))}, {len(data.shape.class_names)} classes"
    )
    rows = [("data", sizes), ("splits", _splits(config, data)), ("classes", _classes(data))]
    rows.append(("guessing", _guessing(config, data)))
    if data.columns:
        rows.insert(1, ("columns", "; ".join(f"{r}: {name}" for r, name in data.columns.items())))
    if data.groups:
        rows.append(("groups", f"{data.groups}; {_KEPT_TOGETHER}"))
    if data.copies:
        rows.append(("copies", f"{data.copies} images repeat others; {_KEPT_TOGETHER}"))
    rows += [("overlap", str(overlap)) for overlap in data.overlaps]
    if data.bit_depth:
        rows.append(("16-bit", f"0-{2**data.bit_depth - 1} becomes 0-255 ({data.bit_depth} bits)"))
    return rows


def _splits(config: Config, data: DataSummary) -> str:
    if data.is_format_1:
        return "as when the study began, by the first release's rules"
    folds = config.data and config.data.folds
    cut = "cut from the training images"
    validation = f"{folds} folds {cut}" if folds else cut
    validation = "the data's own" if "validation" in data.given else validation
    test = cut if data.test else "none (data.test holds one out)"
    test = "the data's own" if "test" in data.given else test
    return f"validation: {validation}; test: {test}"


def _classes(data: DataSummary) -> str:
    counted = list(zip(data.shape.class_names, data.class_counts, strict=True))
    listed = ", ".join(f"{name} ({count})" for name, count in counted[:_MOST_CLASSES])
    if len(counted) > _MOST_CLASSES:
        listed += f", ...; from {min(data.class_counts)} to {max(data.class_counts)} images each"
    return listed


def _guessing(config: Config, data: DataSummary) -> str:
    from cluster.analysis.guessing import guess_score, largest_class

    largest = data.shape.class_names[largest_class(data)]
    metrics = dict.fromkeys(["val_accuracy", config.objective.metric])
    scores = ((metric, guess_score(metric, data)) for metric in metrics)
    shown = " and ".join(f"{metric} {score:.4f}" for metric, score in scores if score is not None)
    return f"always saying class {largest} gives {shown}"

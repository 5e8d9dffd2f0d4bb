"""The data that a run will use, what the user should know of it, and the objective it calls for."""

from collections.abc import Iterator

from cluster.config.schema import AUTO, Config, Data, Objective
from cluster.store.records import DataSummary, Run
from cluster.worker import data as images
from trainables.data.images import Progress


def summary(
    config: Config, last: Run | None, progress: Progress, download: bool
) -> DataSummary | None:
    """None if there is no data, or it is not downloaded. `last` is the run to be continued."""
    if config.data is None:
        return None
    before = last.data if last else None
    as_format_1 = bool(before and before.is_format_1)
    is_named = not config.data.path
    if (
        is_named
        and not download
        and images.find(config.data, config.seed, as_format_1).needs_download
    ):
        return None
    found = images.summarise(config.data, config.seed, progress, as_format_1)
    if last and before and not as_format_1 and before.fingerprint == found.fingerprint:
        # A later scikit-learn might cut otherwise, and the study keeps the cut that it began with.
        is_same_cut = _cut_keys(last.config) == _cut_keys(config)
        return (
            before.model_copy(update={"notes": found.notes, "columns": found.columns})
            if is_same_cut
            else found
        )
    return found


def _cut_keys(config: Config) -> object:
    return config.seed, config.data and (
        config.data.validation,
        config.data.test,
        config.data.folds,
    )


def with_objective(config: Config, data: DataSummary | None, last: Run | None) -> Config:
    """`objective: auto` is balanced accuracy if the classes are imbalanced, and else accuracy."""
    if config.objective.metric != AUTO:
        return config
    choices = ("val_accuracy", "val_balanced_accuracy")
    if last and last.config.objective.metric in choices:
        metric = last.config.objective.metric
    else:
        metric = choices[bool(config.model and data and data.is_imbalanced)]
    return config.model_copy(update={"objective": Objective(metric=metric, mode="max")})


def warnings(config: Config, data: DataSummary | None) -> Iterator[str]:
    if not (config.data and data):
        return
    yield from (f"data: {note}" for note in data.notes)
    for overlap in data.overlaps:
        yield f"data: {overlap}, so the {overlap.split} score will flatter"
    for split in data.given:
        if split in config.data.model_fields_set:
            yield f"data.{split} is not used, since the data has its own {split} split"
    if data.mislabelled_copies:
        yield f"data: {data.mislabelled_copies:,} copies have another label than their original"
    yield from _missed_shares(config.data, data)
    absent = [
        name
        for name, trained, *held in zip(
            data.shape.class_names, data.class_counts, *data.validation_counts, strict=True
        )
        if trained and not any(held)
    ]
    if absent:
        yield f"data: validation has no image of {', '.join(absent[:20])}"
    if (
        data.is_imbalanced
        and config.model
        and config.objective.metric in ("val_accuracy", "val_acc")
    ):
        yield (
            "objective: the classes are imbalanced, and accuracy favours the largest; consider "
            "objective: val_balanced_accuracy, with class_weight: balanced in the space"
        )


def _missed_shares(asked: Data, data: DataSummary) -> Iterator[str]:
    """A few large groups may leave a cut far from its share."""
    if not data.groups:
        return
    our_validation = 0 if "validation" in data.given else data.validation
    our_test = 0 if "test" in data.given else data.test
    pool = data.train + our_validation + our_test  # the images that we have divided
    cuts = []  # each one's name, its images, and the number that was asked for
    if our_validation:
        wanted = (pool - our_test) / asked.folds if asked.folds else pool * asked.validation
        cuts += [("validation", sum(counts), wanted) for counts in data.validation_counts]
    if our_test and asked.test:
        cuts.append(("test", our_test, pool * asked.test))
    for split, size, wanted in cuts:
        if not 0.5 <= size / wanted <= 2:
            yield f"data: whole groups give {size:,} {split} images, not {wanted:,.0f}"

"""What a user's `fit` returns is the objective, as in keras-tuner. It may be a logged metric."""

from dataclasses import replace

from pydantic import ValidationError

from cluster.config.schema import Objective
from cluster.worker.tasks.rehearsal.training import Rehearsal
from trainables.builders import fit_arguments
from trainables.builders.fit_records import Observed
from trainables.errors import InputError
from trainables.training import metrics

UNNAMED = "default_objective"  # keras-tuner's name for the number that a `fit` returns


def settle_objective(rehearsal: Rehearsal, seen: Observed, warnings: list[str]) -> Rehearsal:
    objective = rehearsal.objective
    result = fit_arguments.returned_metrics(seen.returned, objective.metric)
    if objective.metric not in result:
        metrics.for_the_record(result | seen.logs[0], objective.metric)  # refuses a missing one
        return rehearsal
    value = result[objective.metric]
    equal = [name for logs in seen.logs for name in logs if metrics.is_same(logs[name], value)]
    is_altered = rehearsal.explorer.sometimes_alters_metric
    if metrics.find(objective.metric, equal):
        return rehearsal.with_traits(objective_at_end=is_altered)
    source = next((name for name in equal if name.startswith("val_")), equal[0] if equal else None)
    natural = _objective_named(source)
    is_given = "objective" in rehearsal.config.model_fields_set
    if not is_given and fit_arguments.is_single_number(seen.returned):
        name = UNNAMED if is_altered or source is None else source
        objective = Objective(metric=name, mode=natural.mode if natural else "min")
        verb = "minimised" if objective.mode == "min" else "maximised"
        what = "a number" if name == UNNAMED else name
        warnings.append(
            f"fit returns {what} and the config names no objective, so that is "
            f"{verb}; set objective to choose otherwise"
        )
    elif natural and natural.mode != objective.mode:
        raise InputError(
            f"objective: fit returns {source}, which would be taken for {objective.metric}, so "
            f"that the worst trial wins; set objective: {source}, or return the History"
        )
    settled = replace(rehearsal, objective=objective)
    if source is None or is_altered:
        return settled.with_traits(objective_at_end=True)
    return settled.with_traits(objective_from=source)


def _objective_named(metric: str | None) -> Objective | None:
    """None unless the name shows which way is better."""
    try:
        return Objective.model_validate(metric) if metric else None
    except ValidationError:
        return None

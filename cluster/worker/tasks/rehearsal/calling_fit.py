"""Decides whether a user's `fit` is called once, or once for each epoch."""

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np

from cluster.worker.tasks.rehearsal.training import Rehearsal, train, uses_compiled_optimizer
from trainables.builders import fit_arguments
from trainables.builders.called_each_epoch import NeedsOneCallError
from trainables.builders.called_once import CalledOnce
from trainables.builders.fit_override import FitOverride
from trainables.builders.fit_records import Observed
from trainables.builders.watching import optimizers_noted
from trainables.errors import InputError
from trainables.training import augment, metrics


def settle_calls(once: Rehearsal, seen: Observed, warnings: list[str]) -> Rehearsal:
    """`seen` is what `fit` did when it was called once."""
    each_epoch = once.with_traits(fit_calls="each_epoch", objective_at_end=False)
    reports_no_epochs = once.traits.own_loop and not seen.reports_by_hand
    if reports_no_epochs and _passes_per_call(each_epoch) <= 1:
        return each_epoch
    varied_by = _augmenting_key(once)
    misses_augmentation = varied_by is not None and (
        seen.own_pipeline or (once.traits.own_loop and not _sees_refilled_arrays(once))
    )
    asked_epochs, max_epochs = once.explorer.most_epochs, once.config.search.max_epochs
    trains_one_epoch = len(seen.logs) == 1 and asked_epochs <= 1
    gains_by_it = trains_one_epoch or once.traits.objective_at_end or misses_augmentation
    if reports_no_epochs:
        warnings.append(
            "fit runs its epochs without calling on_epoch_end of its callbacks, so each trial "
            "counts as one epoch, and no scheduler can stop it early"
        )
    elif gains_by_it and _can_be_called_each_epoch(each_epoch, seen):
        return each_epoch
    if misses_augmentation:
        raise InputError(
            f"model: fit makes its own batches once for all epochs, so {varied_by} cannot vary "
            "them; remove it, and augment in fit or with layers in build"
        )
    if asked_epochs > max(2, max_epochs):
        warnings.append(
            f"fit asks for up to {asked_epochs} epochs, and is ended after search.max_epochs, "
            f"which is {max_epochs}"
        )
    return once


def _augmenting_key(rehearsal: Rehearsal) -> str | None:
    """A key of the config that makes each epoch's images differ, if there is one."""
    config = rehearsal.config
    for name in augment.OFF:
        is_ours = name in config.space and name not in rehearsal.explorer.declared
        if is_ours and any(config.space[name].representative_values()):
            return name
    return "data.epochs_per_pass" if _cuts_passes(rehearsal) else None


def _cuts_passes(rehearsal: Rehearsal) -> bool:
    return rehearsal.config.data is not None and rehearsal.config.data.epochs_per_pass > 1


def _can_be_called_each_epoch(rehearsal: Rehearsal, seen: Observed) -> bool:
    if rehearsal.explorer.needs_one_call:
        return False
    if seen.own_validation and _cuts_passes(rehearsal):
        return False  # it would hold out images that another epoch has trained on
    trainable = FitOverride(rehearsal.setup())
    try:
        curve = train(trainable, 1, 2)
    except NeedsOneCallError:
        return False
    except Exception as error:
        raise rehearsal.explorer.blame(error) from error
    objective = rehearsal.objective.metric
    returned = fit_arguments.returned_metrics(seen.returned, objective).get(objective)
    is_comparable = len(seen.logs) == len(curve) and seen.uses_keras_fit and not seen.own_pipeline
    if returned is not None and is_comparable:
        values = (logs.get(objective, math.nan) for logs in curve)
        if not any(metrics.is_same(returned, value) for value in values):
            return False  # it looks at several epochs, as a mean of the last three does
    return uses_compiled_optimizer(trainable.stint.model)  # any other would reset each epoch


def _passes_per_call(rehearsal: Rehearsal) -> int:
    """With one image, a loop takes one step for each pass over the data."""
    one_image = replace(rehearsal.data, train=rehearsal.data.train.sample(1))
    with optimizers_noted() as optimizers, suppress(Exception):
        trainable = FitOverride(replace(rehearsal, data=one_image).setup())
        # As if it had an epoch behind it, which shows up a loop that ignores initial_epoch.
        trainable.stint.patience.losses.append(math.nan)
        trainable.train_epoch(2)
    return max((int(optimizer.iterations.numpy()) for optimizer in optimizers), default=0)


class _RefillsWithNan(CalledOnce):
    def _refill_arrays(self) -> None:
        self._watched.train[0][:] = np.nan


def _sees_refilled_arrays(rehearsal: Rehearsal) -> bool:
    """A loop that has copied `x`, as into a tf.data.Dataset, does not."""
    setup = rehearsal.with_traits(objective_at_end=False).setup()
    trainable = FitOverride(setup, _RefillsWithNan(setup))
    if len(train(trainable, 1, 2)) < 2:
        return False
    return not all(np.isfinite(weight).all() for weight in trainable.stint.model.get_weights())

"""Refuses the config's `class_weight` for a builder whose training it would not reach."""

from dataclasses import replace

import keras
import numpy as np

from cluster.config.space.builtin import errors_prefixed
from cluster.worker.tasks.exploration import Build
from cluster.worker.tasks.rehearsal.training import Rehearsal, train
from trainables.builders.fit_override import FitOverride
from trainables.builders.weighing import REMEDY
from trainables.errors import InputError
from trainables.models.class_weight import CLASS_WEIGHT
from trainables.training import weights
from trainables.training.classifier import Classifier
from trainables.training.engine import Engine
from trainables.training.heads import head_losses
from trainables.user_code import describe

# Not the config's own weights, which may all be near 1 on the few images of a rehearsal.
_TELLING = {"0": 5.0, "1": 0.0}
_OWN_LOOP = "fit has a loop of its own, which the weights cannot reach"


def require_class_weight_applied(rehearsal: Rehearsal, with_own_code: list[Build]) -> None:
    """Keras's own parts never lose the weights, so only builds with the user's code are tried."""
    if not _is_ours_to_apply(rehearsal):
        return
    explorer = rehearsal.explorer
    if any(build.fit.has_own_weights for build in explorer.working):
        raise _refusal("fit gives model.fit a class_weight or sample_weight of its own")
    if rehearsal.traits.own_loop:
        raise _refusal(_OWN_LOOP)
    # A fit may have a loop of its own for some values only.
    suspects = [b for b in explorer.working if explorer.overrides_fit and not b.fit.epochs]
    for build in with_own_code + [b for b in suspects[:1] if b not in with_own_code]:
        _try_weights(replace(rehearsal, build=build))


def _is_ours_to_apply(rehearsal: Rehearsal) -> bool:
    domain = rehearsal.config.space.get("class_weight")
    if domain is None or "class_weight" in rehearsal.explorer.declared:
        return False
    with errors_prefixed("space.class_weight"):
        return any(CLASS_WEIGHT.clean(value) != "none" for value in domain.representative_values())


def _try_weights(rehearsal: Rehearsal) -> None:
    try:
        weighted = _trained(replace(rehearsal, loop={"class_weight": _TELLING}))
    except (Exception, SystemExit) as error:
        if _fails(rehearsal):
            return  # these values do not train, which fails their own trials and no others
        cause = describe(error, rehearsal.explorer.files)
        raise _refusal(f"the model does not train with it ({cause})") from error
    if isinstance(weighted, FitOverride):
        seen = weighted.stint.observed
        if seen.reports_by_hand or not seen.uses_keras_fit:
            raise _refusal(_OWN_LOOP)
    engine = _engine(weighted)
    if _has_one_loss_for_a_batch(engine):
        raise InputError(
            "space.class_weight: the loss gives one number for a whole batch, so no image can "
            "weigh more than another; return one for each image, by reducing over axis=-1 only"
        )
    if not weights.is_stock(engine.model):  # so it may have a train_step or compute_loss
        after = weights.values_of(engine.model.weights)
        if weights.are_equal(after, weights.values_of(_engine(_trained(rehearsal)).model.weights)):
            raise _refusal("the model's train_step or compute_loss ignores sample_weight")


def _refusal(why: str) -> InputError:
    return InputError(f"space.class_weight: {why}; {REMEDY}")


def _trained(rehearsal: Rehearsal) -> Classifier | FitOverride:
    trainable = rehearsal.trainable()
    is_one_call = isinstance(trainable, FitOverride) and rehearsal.traits.fit_calls == "once"
    train(trainable, 1, None if is_one_call else 1)
    return trainable


def _fails(rehearsal: Rehearsal) -> bool:
    try:
        _trained(rehearsal)
    except Exception, SystemExit:
        return True
    return False


def _engine(trainable: Classifier | FitOverride) -> Engine:
    return trainable.stint.engine if isinstance(trainable, FitOverride) else trainable.engine


def _has_one_loss_for_a_batch(engine: Engine) -> bool:
    """Keras would only multiply such a loss by the batch's mean weight."""
    model, encoding, classes = engine.model, engine.encoding, np.arange(2)
    outputs = model(keras.ops.zeros((len(classes), *encoding.image)), training=False)
    each_head = map(keras.tree.flatten, (encoding.labels(classes), outputs))
    for loss, truth, output in zip(head_losses(model, outputs), *each_head, strict=True):
        before_reduction = getattr(loss, "call", loss)
        try:
            found = before_reduction(keras.ops.cast(truth, "float32"), output)
        except Exception:  # the head has no loss, or `fit` gives its labels another form
            continue
        if not keras.ops.ndim(found):
            return True
    return False

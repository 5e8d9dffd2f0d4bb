"""The learning-rate range test (Smith, arXiv 1506.01186): one short training at a rising rate."""

import math
from itertools import count
from statistics import fmean

import numpy as np

from trainables.errors import InputError
from trainables.training import optimizers
from trainables.training.classifier import Classifier

LOWEST, HIGHEST = 1e-7, 10.0
_WINDOW = 10
_FEWEST_STEPS, _MOST_STEPS, _IMAGES = 100, 300, 20_000


def sweep(classifier: Classifier, steps: int | None) -> list[tuple[float, float]]:
    """Each step's rate and loss, until the loss diverges."""
    if steps is None:  # a large batch's loss is less noisy, so fewer steps show as much
        steps = min(_MOST_STEPS, max(_FEWEST_STEPS, _IMAGES // classifier.batches(1).size))
    trainer, rates, losses = classifier.engine.trainer, np.geomspace(LOWEST, HIGHEST, steps), []
    if not trainer.compiled:
        raise InputError("model: lr-find needs a model that build has compiled")
    trainer.steps_per_execution = 1
    learning_rate = optimizers.rate_of(trainer.optimizer)
    epochs = map(classifier.batches, count(1))
    batches = (epoch[index] for epoch in epochs for index in range(len(epoch)))
    for rate, batch in zip(rates, batches, strict=False):
        learning_rate.assign(rate)
        trainer.reset_metrics()
        loss = float(trainer.train_on_batch(*batch, return_dict=True)["loss"])
        if not math.isfinite(loss):
            break
        losses.append(loss)
        if fmean(losses[-_WINDOW:]) > 1.5 * fmean(losses[:_WINDOW]):
            break
    return list(zip(rates.tolist(), losses, strict=False))

"""What the samplers that fit a model to earlier trials have in common."""

from abc import abstractmethod

from cluster.config.schema import Config
from cluster.config.space.conditions import Params, Space
from cluster.search.samplers.random import seed_from
from cluster.search.samplers.sampler import Sampler
from cluster.search.samplers.sobol import SobolSampler
from cluster.store.records import Trial

# The model sees the best and the latest trials only, so a choice costs the same in any study.
_BEST_SHOWN, _LATEST_SHOWN = 50, 150


class ModelBasedSampler(Sampler):
    """Takes Sobol points until 5 to 10 trials have a score, and then asks its model."""

    def __init__(self, config: Config, space: Space) -> None:
        super().__init__(config, space)
        self._startup = SobolSampler(config, space)
        self._trials: dict[int, Trial] = {}
        self._best: dict[int, tuple[int, float]] = {}  # the epochs and best gain of each

    @abstractmethod
    def ask_model(self, number: int, trials: list[Trial], seed: int) -> Params:
        """Fit the model to these trials, and choose the next one's values."""

    def ask(self, number: int) -> Params:
        searched = sum(domain.size != 1 for domain in self.space.domains.values())
        if len(self._best) < min(10, max(5, searched + 2)):
            return self._startup.ask(number)
        shown = sorted({*self._best, *range(number - _LATEST_SHOWN, number)})
        trials = [self._trials[n] for n in shown if n in self._trials]
        return self.ask_model(number, trials, seed_from(self.config.seed, number))

    def tell(self, trial: Trial) -> None:
        self._trials[trial.number] = trial
        best_epoch = self.ranking.best_epoch(trial)
        if best_epoch is None:
            return
        # One that finished early has gone as far as any.
        is_complete = trial.status == "completed"
        epochs = self.config.search.max_epochs if is_complete else len(trial.epochs)
        self._best[trial.number] = (epochs, self.ranking.gain(trial, best_epoch))
        if len(self._best) > _BEST_SHOWN:
            del self._best[min(self._best, key=lambda number: self._best[number])]

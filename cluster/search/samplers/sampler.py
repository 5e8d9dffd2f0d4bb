"""The interface of a sampler, built in or the user's."""

from abc import ABC, abstractmethod

from cluster.config.schema import Config
from cluster.config.space.conditions import Params, Space
from cluster.store.ranking import Ranking
from cluster.store.records import Trial


class Sampler(ABC):
    """Suggests each new trial's parameters.

    It is never saved. Each run makes a new one, and tells it every trial that the study holds.
    """

    def __init__(self, config: Config, space: Space) -> None:
        self.config = config
        self.space = space  # replaced whenever a builder is found to ask for more parameters
        self.ranking = Ranking(config.objective)

    @abstractmethod
    def ask(self, number: int) -> Params | None:
        """Values for the trial with this number. Those left out are drawn at random.

        None asks for the next untried point of the grid, and ends the search if there is none.
        """

    def tell(self, trial: Trial) -> None:  # noqa: B027
        """Called when a trial is added, and again after each epoch and change of status."""

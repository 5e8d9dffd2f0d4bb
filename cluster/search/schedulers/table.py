"""The schedulers, by their names in `search.scheduler`."""

from cluster.search.schedulers.forecast import Forecast
from cluster.search.schedulers.halving import Hyperband, Promotion, Stopping
from cluster.search.schedulers.none import NoStopping
from cluster.search.schedulers.scheduler import Scheduler

SCHEDULERS: dict[str, type[Scheduler]] = {
    "none": NoStopping,
    "asha": Stopping,
    "asha_promotion": Promotion,
    "hyperband": Hyperband,
    "forecast": Forecast,
}

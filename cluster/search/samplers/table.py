"""The samplers, by their names in `search.sampler`."""

from cluster.search.samplers.bayesian import BayesianSampler
from cluster.search.samplers.forest import ForestSampler
from cluster.search.samplers.grid import GridSampler
from cluster.search.samplers.random import RandomSampler
from cluster.search.samplers.sampler import Sampler
from cluster.search.samplers.sobol import SobolSampler

SAMPLERS: dict[str, type[Sampler]] = {
    "random": RandomSampler,
    "grid": GridSampler,
    "sobol": SobolSampler,
    "bayesian": BayesianSampler,
    "forest": ForestSampler,
}

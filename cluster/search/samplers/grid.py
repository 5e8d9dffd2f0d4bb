"""Grid search."""

from cluster.search.samplers.sampler import Sampler


class GridSampler(Sampler):
    def ask(self, number: int) -> None:
        return None  # `Proposer` walks the grid, since every sampler falls back on it
